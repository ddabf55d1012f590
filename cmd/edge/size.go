package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// streamSize is a number of bytes. Zero stands for no limit.
type streamSize int64

// UnmarshalText reads a size such as 256MiB.
func (s *streamSize) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(string(text))
	// The lower bound catches a number whose unit was left out. The library would read 1,5GB as 15GB.
	if len(text) > 0 && (err != nil || bytes < 1e6 || bytes > math.MaxInt64 || strings.Contains(string(text), ",")) {
		return fmt.Errorf("%q is not a size of at least 1MB, such as 256MiB or 1.5GB", text)
	}
	*s = streamSize(bytes)
	return nil
}
