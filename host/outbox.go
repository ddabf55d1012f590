package host

import (
	"slices"

	"github.com/weft-mcp/weft/bus"
)

const (
	// maxBacklog is how far a call's notifications may run ahead of its client.
	maxBacklog = 8 << 20
	// maxReplay is how much of what an edge has passed on stays for a client that resumes.
	maxReplay = 4 << 20
	// frameCost stands for the memory of a frame beside its data.
	frameCost = 64
)

// outbox numbers a call's frames, releases them as the window allows, and keeps
// them for replay. It does no I/O and no locking.
type outbox struct {
	frames  []outFrame // frames[i] has the number dropped+i+1
	dropped int
	sent    int // the last frame that was released
	acked   int
	// Running totals of cost: of all frames so far, and of the dropped ones.
	total, droppedTotal int
	// progress is closed when the backlog shrinks.
	progress chan struct{}
}

type outFrame struct {
	data  []byte
	more  bool
	total int // outbox.total after this frame
}

func (o *outbox) last() int       { return o.dropped + len(o.frames) }
func (o *outbox) hasUnsent() bool { return o.sent < o.last() }
func (o *outbox) size() int       { return o.total - o.droppedTotal }
func (o *outbox) isFull() bool    { return o.total-o.totalAt(o.acked) > maxBacklog }

func (o *outbox) totalAt(seq int) int {
	if seq <= o.dropped {
		return o.droppedTotal
	}
	return o.frames[seq-o.dropped-1].total
}

// add appends a message in frames of at most chunkSize, after dropping
// acknowledged ones until no more than keep bytes of them remain.
func (o *outbox) add(message []byte, chunkSize, keep int) {
	for o.dropped < o.acked && o.totalAt(o.acked)-o.droppedTotal > keep {
		o.droppedTotal = o.frames[0].total
		o.frames[0], o.frames = outFrame{}, o.frames[1:]
		o.dropped++
	}
	for chunk := range slices.Chunk(message, chunkSize) {
		o.total += len(chunk) + frameCost
		o.frames = append(o.frames, outFrame{data: chunk, more: true, total: o.total})
	}
	o.frames[len(o.frames)-1].more = false
}

// next releases one frame, if there is one and the window is open.
func (o *outbox) next() (bus.Frame, bool) {
	if !o.hasUnsent() || o.sent-o.acked >= bus.WindowFrames || o.totalAt(o.sent)-o.totalAt(o.acked) >= bus.WindowBytes {
		return bus.Frame{}, false
	}
	frame := o.frames[o.sent-o.dropped]
	o.sent++
	return bus.Frame{Seq: o.sent, More: frame.more, Data: frame.data}, true
}

func (o *outbox) ack(seq int) {
	if seq <= o.acked || seq > o.last() {
		return
	}
	o.acked, o.sent = seq, max(o.sent, seq)
	if o.progress != nil {
		close(o.progress)
		o.progress = nil
	}
}

// holds reports whether every frame after seq can be sent again.
func (o *outbox) holds(seq int) bool { return o.dropped <= seq && seq <= o.last() }

// rewind makes the frames after seq unsent. The outbox must hold them.
func (o *outbox) rewind(seq int) { o.sent, o.acked = seq, min(o.acked, seq) }

func (o *outbox) onProgress() <-chan struct{} {
	if o.progress == nil {
		o.progress = make(chan struct{})
	}
	return o.progress
}
