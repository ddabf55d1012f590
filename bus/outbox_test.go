package bus

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The model is an edge on a bus that loses frames at will.
func TestOutboxDeliversEverythingOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const chunkSize = 200 << 10
		var box Outbox
		var sent, received [][]byte
		var partial []byte
		have, keep := 0, rapid.SampledFrom([]int{0, 300 << 10}).Draw(t, "keep")
		pump := func(lossy bool) {
			packSize := rapid.SampledFrom([]int{0, 150, chunkSize}).Draw(t, "pack size")
			for packed, ok := box.NextPacked(packSize); ok; packed, ok = box.NextPacked(packSize) {
				require.LessOrEqual(t, len(packed.Data), chunkSize)
				require.LessOrEqual(t, box.sent-box.acked, windowFrames)
				require.LessOrEqual(t, box.totalAt(box.sent)-box.totalAt(box.acked), WindowBytes+chunkSize+frameOverhead)
				if packed.Seq != have+1 || lossy && rapid.Bool().Draw(t, "lost") {
					continue
				}
				for frame := range packed.unpack {
					have, partial = frame.Seq, append(partial, frame.Data...)
					if frame.More == 0 {
						received, partial = append(received, partial), nil
					}
				}
			}
		}
		poll := func() {
			require.True(t, box.Holds(have))
			box.Rewind(have)
			box.Ack(have)
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				message := bytes.Repeat([]byte{'a' + byte(len(sent)%26)}, rapid.SampledFrom([]int{1, 100, chunkSize, 3*chunkSize + 1}).Draw(t, "size"))
				if rapid.Bool().Draw(t, "has a line break") {
					message[len(message)-1] = '\n'
				}
				sent = append(sent, message)
				box.Add(message, chunkSize, keep)
				require.LessOrEqual(t, box.totalAt(box.acked)-box.droppedTotal, keep)
			},
			"pump": func(*rapid.T) { pump(true) },
			"ack":  func(t *rapid.T) { box.Ack(rapid.IntRange(0, have).Draw(t, "ack")) },
			"poll": func(*rapid.T) { poll() },
		})
		for have < box.Last() {
			poll()
			pump(false)
		}
		require.Len(t, received, len(sent))
		for i := range sent {
			require.True(t, bytes.Equal(sent[i], received[i]))
		}
	})
}
