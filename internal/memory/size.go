package memory

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// minSize also catches a number whose unit was left out.
const minSize = 128 << 20

// Size is a program's memory in bytes, as a flag gives it. Zero stands for the default.
type Size int

// UnmarshalText reads a size such as 512MiB, 2Gi or 1.5GB.
func (s *Size) UnmarshalText(text []byte) error {
	value := strings.TrimSpace(string(text))
	if value == "" {
		*s = 0
		return nil
	}
	bytes, err := humanize.ParseBytes(value)
	switch {
	case err != nil, bytes > math.MaxInt, strings.Contains(value, ","): // The library would read 1,5GB as 15GB.
		return fmt.Errorf("%q is not a size such as 512MiB or 1.5GB", value)
	case bytes < minSize:
		return fmt.Errorf("%q is %s, and the least is %s", value, humanize.IBytes(bytes), Size(minSize))
	}
	*s = Size(bytes)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(s)) }
