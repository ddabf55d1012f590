package bus

import (
	"bytes"
	"slices"
)

// maxBacklog is how far a sender may run ahead of its reader.
const maxBacklog = 8 << 20

// Outbox numbers the frames of a call or a Pipe, releases them as the window
// allows, and keeps them for replay. It does no I/O and no locking.
type Outbox struct {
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
	more  int
	total int // Outbox.total after this frame
}

// Last returns the number of the newest frame.
func (o *Outbox) Last() int { return o.dropped + len(o.frames) }

// HasUnsent reports whether Next has yet to release a frame.
func (o *Outbox) HasUnsent() bool { return o.sent < o.Last() }

// Size returns the memory that the frames take.
func (o *Outbox) Size() int { return o.total - o.droppedTotal }

// IsFull reports whether the sender should wait for OnProgress before it adds more.
func (o *Outbox) IsFull() bool { return o.total-o.totalAt(o.acked) > maxBacklog }

func (o *Outbox) totalAt(seq int) int {
	if seq <= o.dropped {
		return o.droppedTotal
	}
	return o.frames[seq-o.dropped-1].total
}

// Add appends a message in frames of at most chunkSize, after dropping
// acknowledged ones until no more than keep bytes of them remain.
func (o *Outbox) Add(message []byte, chunkSize, keep int) {
	o.trim(keep)
	more := len(message)
	for chunk := range slices.Chunk(message, chunkSize) {
		more -= len(chunk)
		o.total += len(chunk) + frameOverhead
		o.frames = append(o.frames, outFrame{data: chunk, more: more, total: o.total})
	}
}

func (o *Outbox) trim(keep int) {
	for o.dropped < o.acked && o.totalAt(o.acked)-o.droppedTotal > keep {
		o.droppedTotal = o.frames[0].total
		o.frames[0], o.frames = outFrame{}, o.frames[1:]
		o.dropped++
	}
}

// Next releases one frame, if there is one and the window is open.
func (o *Outbox) Next() (Frame, bool) {
	if !o.HasUnsent() || o.sent-o.acked >= windowFrames || o.totalAt(o.sent)-o.totalAt(o.acked) >= WindowBytes {
		return Frame{}, false
	}
	frame := o.frames[o.sent-o.dropped]
	o.sent++
	return Frame{Seq: o.sent, More: frame.more, Data: frame.data}, true
}

// NextPacked is Next, but joins small frames into one of at most limit bytes.
// A NATS message costs more than a progress notification does.
func (o *Outbox) NextPacked(limit int) (Frame, bool) {
	frame, ok := o.Next()
	for ok && frame.More == 0 && o.HasUnsent() {
		if next := o.frames[o.sent-o.dropped]; next.more > 0 || len(frame.Data)+1+len(next.data) > limit || !isLine(next.data) {
			break
		}
		if frame.State != Packed && !isLine(frame.Data) {
			break
		}
		next, isOpen := o.Next()
		if !isOpen {
			break
		}
		if frame.State != Packed {
			frame.State, frame.Data = Packed, slices.Clip(frame.Data)
		}
		frame.Data = append(append(frame.Data, '\n'), next.Data...)
	}
	return frame, ok
}

// isLine is false for a message that holds a handler's own indented JSON.
func isLine(data []byte) bool { return bytes.IndexByte(data, '\n') < 0 }

// Ack records that the reader has taken the frames up to seq.
func (o *Outbox) Ack(seq int) {
	if seq <= o.acked || seq > o.Last() {
		return
	}
	o.acked, o.sent = seq, max(o.sent, seq)
	if o.progress != nil {
		close(o.progress)
		o.progress = nil
	}
}

// Holds reports whether every frame after seq can be sent again.
func (o *Outbox) Holds(seq int) bool { return o.dropped <= seq && seq <= o.Last() }

// Rewind makes the frames after seq unsent. The outbox must hold them.
func (o *Outbox) Rewind(seq int) { o.sent, o.acked = seq, min(o.acked, seq) }

// OnProgress returns a channel that is closed by the next Ack that covers more frames.
func (o *Outbox) OnProgress() <-chan struct{} {
	if o.progress == nil {
		o.progress = make(chan struct{})
	}
	return o.progress
}
