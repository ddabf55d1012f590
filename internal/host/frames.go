package host

import (
	"context"
	"errors"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// maxReplay is how much of what an edge has passed on stays for a client that resumes.
const maxReplay = 4 << 20

var errCallOver = errors.New("the call has ended")

// Notify implements Client.
func (c *call) Notify(ctx context.Context, notification *protocol.Message) error {
	switch notification.Method {
	case protocol.NotifyLog:
		if !c.header.WantsLog(notification.Text("level")) {
			return nil
		}
	case protocol.NotifyProgress:
		if c.progressToken == nil {
			return nil
		}
		notification = notification.WithParams(notification.Params.With(protocol.MetaProgressToken, c.progressToken))
	}
	return c.send(ctx, notification)
}

// send adds a message that precedes the response, once the outbox has room.
func (c *call) send(ctx context.Context, message *protocol.Message) error {
	data := message.Append(nil)
	if len(data) > protocol.MaxMessageSize {
		return protocol.ErrTooLarge
	}
	for {
		c.mu.Lock()
		if c.state != running || c.delivered {
			c.mu.Unlock()
			return errCallOver
		}
		if c.hasRoomLocked() {
			c.streamed = true
			c.enqueueLocked(data)
			c.mu.Unlock()
			return nil
		}
		progress := c.outbox.OnProgress()
		c.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.ctx.Done():
			return errCallOver
		}
	}
}

// hasRoomLocked lets a call run ahead of its edge's window only while its user has room for that.
func (c *call) hasRoomLocked() bool {
	return !c.outbox.IsFull() && (!c.outbox.HasUnsent() || c.in.calls.budget.hasRoom(c.header.User))
}

// finish adds the response, which is never dropped and never waits.
func (c *call) finish(response *protocol.Message) {
	data := response.Append(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state, c.silentSeconds = finished, 0
	if c.delivered {
		c.discardResponseLocked()
		return
	}
	c.response = data
	c.enqueueLocked(data)
}

// enqueueLocked cuts a message into frames, and sends those that the window allows.
func (c *call) enqueueLocked(data []byte) {
	keep := 0
	if c.header.Resumable && (c.outbox.Size() < modestBytes || c.in.calls.budget.hasRoom(c.header.User)) {
		keep = maxReplay
	}
	before := c.outbox.Size()
	c.outbox.Add(data, c.in.conn.ChunkSize(), keep)
	c.charge(c.outbox.Size() - before)
	c.flushLocked(0)
}

// flushLocked sends what the window allows, and packs frames up to packSize.
func (c *call) flushLocked(packSize int) {
	for {
		frame, ok := c.outbox.NextPacked(packSize)
		if !ok {
			return
		}
		if c.state == finished && c.outbox.Last() == 1 {
			frame.Seq = 0 // A lone response needs no number, and so no NATS headers.
		}
		c.in.conn.SendFrame(c.reply, frame)
	}
}

// announce tells the edge that the call has started, unless a frame has shown that.
func (c *call) announce() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == running && !c.streamed {
		c.sendStateLocked()
	}
}

// sendStateLocked tells the edge where the call stands.
func (c *call) sendStateLocked() {
	var frame bus.Frame
	switch c.state {
	case waiting:
		return // It may yet be refused, so the edge must not promise it to a client.
	case receiving:
		frame = bus.Frame{State: bus.Receiving, Seq: len(c.body)}
	case running, finished:
		frame = bus.Frame{State: bus.Running}
		c.streamed = true // The edge gives a legacy client an event id for it.
	case refused:
		frame = bus.Frame{State: bus.Refused, Data: []byte(c.refusal)}
	case abandoned:
		frame = bus.Frame{State: bus.Gone}
	}
	c.in.conn.SendFrame(c.reply, frame)
}
