package main

import (
	"testing"

	"github.com/alecthomas/kong"

	"github.com/weft-mcp/weft/internal/manual"
)

func TestReference(t *testing.T) { manual.Flags(t, "weft", &commands{}, kong.Vars{"url": defaultURL}) }
