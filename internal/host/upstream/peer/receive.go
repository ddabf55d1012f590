package peer

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// cancelGrace is how long a cancelled request counts as running, so that its
	// last log lines and questions are not taken for another caller's.
	cancelGrace = 2 * time.Second
	// listenGrace is how long the end of a subscriptions/listen is waited for.
	listenGrace = 250 * time.Millisecond
)

// cancelRequest tells the server that a request is cancelled. Servers need not answer one that was cancelled.
func (p *Peer) cancelRequest(number int64, waiting *pending, grace time.Duration) {
	defer p.unregister(number)
	if waiting.isHello {
		return // MCP forbids cancelling initialize, and a legacy server that ignored server/discover expects that next.
	}
	ctx, cancel := context.WithTimeout(p.ctx, grace)
	defer cancel()
	params := protocol.Object(nil).With("requestId", strconv.AppendInt(nil, number, 10))
	if p.sender.Send(ctx, protocol.NewRequest(nil, protocol.NotifyCancelled, params), waiting.call) == nil {
		select {
		case <-waiting.response:
		case <-ctx.Done():
		}
	}
}

// noWait is the context that makes Client.Notify drop rather than wait.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Receive takes a message from the server. Origin is the call that the transport
// knows it to belong to, or nil. Only with an origin does it wait for a slow
// client, until ctx ends, so a reader that serves many calls is never held up.
func (p *Peer) Receive(ctx context.Context, message *protocol.Message, origin *host.Call) {
	if origin == nil {
		ctx = noWait
	}
	switch {
	case message.IsResponse():
		p.mu.Lock()
		defer p.mu.Unlock()
		number, waiting := p.lookupLocked(message.ID)
		if number <= p.lastID {
			p.answered = max(p.answered, number)
		}
		if waiting != nil && waiting.response != nil {
			delete(p.pending, number)
			p.learnFromLocked(waiting, message)
			p.wakeLocked()
			waiting.response <- message
		}
	case message.IsRequest():
		p.receiveQuestion(message, origin)
	default:
		p.receiveNotification(ctx, message, origin)
	}
}

// ReceiveData is Receive for a message, or a batch, as a transport has read it. It takes ownership of data.
func (p *Peer) ReceiveData(ctx context.Context, data []byte, origin *host.Call) error {
	messages, err := Parse(data)
	if messages == nil {
		if id := ResponseID(data); id != nil {
			p.Fail(id, Unreadable(err))
			return nil // It must not reach a log, as other stray output does.
		}
	}
	for _, message := range messages {
		p.Receive(ctx, message, origin)
	}
	return err
}

// Parse reads a message or a batch. It accepts a response with a flawed envelope, whose caller would wait in vain.
func Parse(data []byte) (messages []*protocol.Message, err error) {
	data, err = protocol.Validate(data)
	if err != nil {
		return nil, err
	}
	elements := [][]byte{data}
	if protocol.IsArray(data) {
		elements = slices.Collect(protocol.Elements(data))
	}
	for _, element := range elements {
		message, flaw := protocol.ParseValid(element)
		switch {
		case flaw == nil:
		case message.ID == nil || message.Method != "" || message.Result == nil && message.Error == nil:
			err = flaw
			continue
		case message.Error == nil || protocol.IsObject(message.Error):
			message = &protocol.Message{ID: message.ID, Result: message.Result, Error: message.Error}
		default:
			message = message.Fail(protocol.Errorf(protocol.CodeInternal, "%s", cmp.Or(protocol.Text(message.Error), string(message.Error))))
		}
		messages = append(messages, message)
	}
	return messages, err
}

// Fail ends the request with that id, whose response the transport cannot deliver.
func (p *Peer) Fail(id []byte, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if number, waiting := p.lookupLocked(id); waiting != nil && waiting.response != nil {
		delete(p.pending, number)
		p.wakeLocked()
		waiting.failure = cause
		waiting.response <- nil
	}
}

// lookupLocked finds a request by its id or progress token, which some servers turn into a string.
func (p *Peer) lookupLocked(id []byte) (int64, *pending) {
	if protocol.IsString(id) {
		id = id[1 : len(id)-1]
	}
	number, _ := strconv.ParseInt(string(id), 10, 64)
	return number, p.pending[number]
}

func (p *Peer) find(id []byte) *pending {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, waiting := p.lookupLocked(id)
	return waiting
}

func (p *Peer) receiveNotification(ctx context.Context, message *protocol.Message, origin *host.Call) {
	_, isListChange := protocol.KindChangedBy(message.Method)
	switch {
	case isListChange:
		origin = nil
	case message.Method == protocol.NotifyResourceUpdated:
		p.deliverUpdate(message)
		return
	case message.Method == protocol.NotifyAcknowledged:
		if waiting := p.find(message.Meta().Get(protocol.MetaSubscriptionID)); waiting != nil {
			select {
			case waiting.acknowledged <- message.Object("notifications"):
			default:
			}
		}
		return
	case message.Method == protocol.NotifyCancelled && p.endSubscription(message.Get("requestId")):
		return
	case message.Method == protocol.NotifyCancelled:
		p.questions.Cancel(protocol.IDKey(message.Get("requestId")), nil, nil)
		return
	case origin != nil:
	case message.Method == protocol.NotifyProgress:
		waiting := p.find(message.Get(protocol.MetaProgressToken))
		if waiting == nil || waiting.call == nil {
			return
		}
		origin = waiting.call
	default:
		origin = p.soleCaller()
	}
	if (origin == nil || origin.Client.Notify(ctx, message) != nil) && message.Method != protocol.NotifyProgress {
		p.options.Notice(message)
	}
}

// soleCaller returns the newest running call, if all running calls come from one
// client. A message that names no call can then be for nobody else.
func (p *Peer) soleCaller() *host.Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	var newest *pending
	for _, waiting := range p.pending {
		if !waiting.isCall() {
			continue
		}
		if newest != nil && !sameClient(newest, waiting) {
			return nil
		}
		if newest == nil || waiting.number > newest.number {
			newest = waiting
		}
	}
	if newest == nil {
		return nil
	}
	return newest.call
}
