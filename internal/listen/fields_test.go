package listen

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// However a request is cut into reads, and whatever its body is, only the lines of its head count.
func FuzzFieldCounter(f *testing.F) {
	for _, fields := range []uint16{0, maxFields - 1, maxFields, 1000} {
		f.Add(fields, uint8(0), true, strings.Repeat("a\n", 1000))
		f.Add(fields, uint8(200), false, "")
	}
	f.Fuzz(func(t *testing.T, fields uint16, readSize uint8, hasReturns bool, body string) {
		head := "\n\nPOST / HTTP/1.1\n" + strings.Repeat("a:\n", int(fields)) + "\n"
		if hasReturns {
			head = strings.ReplaceAll(head, "\n", "\r\n")
		}
		var counter fieldCounter
		isWithin := true
		for read := range slices.Chunk([]byte(head+body), int(readSize)+1) {
			isWithin = counter.add(read)
		}
		require.Equal(t, fields < maxFields, isWithin)
	})
}
