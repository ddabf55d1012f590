package bus

import (
	"bytes"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/protocol"
)

// State marks a frame that is not simply a message, or a part of one.
type State string

// The states of a call.
const (
	Running   State = "running"   // it has started
	Receiving State = "receiving" // Seq bytes of the request have arrived; send the next chunk
	Refused   State = "refused"   // it never started and never will; the data is a Reason
	Gone      State = "gone"      // its frames are forgotten, or go to another edge now
	Packed    State = "packed"    // each line of the data is the end of a message, and a frame from Seq on
)

// Frame is one NATS message from a worker about a call.
type Frame struct {
	State State
	Seq   int // from 1; 0 means the next in order
	More  int // how many bytes of the message follow in later frames
	Data  []byte
}

// unpack yields the frames in a Packed one, and any other as it is.
func (f Frame) unpack(yield func(Frame) bool) {
	if f.State != Packed {
		yield(f)
		return
	}
	seq := f.Seq
	for line := range bytes.Lines(f.Data) {
		if !yield(Frame{Seq: seq, Data: bytes.TrimSuffix(line, []byte("\n"))}) {
			return
		}
		seq++
	}
}

// appendTo adds the frame's data to the message that it is part of. It makes room for all of that at once.
func (f Frame) appendTo(partial []byte) []byte {
	if partial == nil {
		partial = make([]byte, 0, len(f.Data)+min(max(f.More, 0), protocol.MaxMessageSize))
	}
	return append(partial, f.Data...)
}

// A worker stops sending while this much is unacknowledged.
const (
	windowFrames = 256
	WindowBytes  = 512 << 10
)

const headerState, headerSeq, headerMore = "Weft-State", "Weft-Seq", "Weft-More"

// SendFrame publishes a frame. A lost one is asked for again, so failure is not reported.
func (c *Conn) SendFrame(reply string, frame Frame) {
	msg := nats.Msg{Subject: reply, Data: frame.Data}
	if frame.State != "" || frame.Seq != 0 {
		msg.Header = nats.Header{headerSeq: {strconv.Itoa(frame.Seq)}}
		if frame.State != "" {
			msg.Header.Set(headerState, string(frame.State))
		}
		if frame.More > 0 {
			msg.Header.Set(headerMore, strconv.Itoa(frame.More))
		}
	}
	_ = c.NATS.PublishMsg(&msg)
}

// noResponders stands for the NATS server's word that a message reached nobody.
const noResponders State = "no responders"

func readFrame(msg *nats.Msg) Frame {
	frame := Frame{Data: msg.Data}
	if len(msg.Header) == 0 {
		return frame
	}
	if msg.Header.Get("Status") == "503" {
		return Frame{State: noResponders}
	}
	frame.State = State(msg.Header.Get(headerState))
	frame.More, _ = strconv.Atoi(msg.Header.Get(headerMore))
	frame.Seq, _ = strconv.Atoi(msg.Header.Get(headerSeq))
	return frame
}
