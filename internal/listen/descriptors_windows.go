package listen

import "math"

// descriptors has no limit to report on Windows.
func descriptors() int { return math.MaxInt32 }
