package main

import (
	"testing"

	"github.com/weft-mcp/weft/internal/manual"
)

func TestReference(t *testing.T) { manual.Flags(t, "edge", &flags{}) }
