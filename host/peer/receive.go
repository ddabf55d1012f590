package peer

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// cancelGrace is how long a cancelled request counts as running, so that its
	// last log lines and questions are not taken for another caller's.
	cancelGrace = 5 * time.Second
	// listenGrace is how long the end of a subscriptions/listen is waited for.
	listenGrace      = 250 * time.Millisecond
	maxOpenQuestions = 1024
)

// withdraw cancels a request. Servers need not answer one that was cancelled.
func (p *Peer) withdraw(number int64, waiting *pending, grace time.Duration) {
	defer p.unregister(number)
	ctx, cancel := context.WithTimeout(p.ctx, grace)
	defer cancel()
	params := protocol.Object(nil).With("requestId", strconv.AppendInt(nil, number, 10))
	if p.link.Send(ctx, protocol.NewRequest(nil, protocol.NotifyCancelled, params), waiting.call) == nil {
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
		if number, waiting := p.lookup(message.ID); waiting != nil && waiting.response != nil {
			delete(p.pending, number)
			waiting.response <- message
		}
	case message.IsRequest():
		p.receiveQuestion(message, origin)
	default:
		p.receiveNotification(ctx, message, origin)
	}
}

// lookup finds a request by its id or progress token, which some servers turn into a string.
func (p *Peer) lookup(id []byte) (int64, *pending) {
	if protocol.IsString(id) {
		id = id[1 : len(id)-1]
	}
	number, _ := strconv.ParseInt(string(id), 10, 64)
	return number, p.pending[number]
}

func (p *Peer) find(id []byte) *pending {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, waiting := p.lookup(id)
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
			case waiting.acknowledged <- message.Params.Object("notifications"):
			default:
			}
		}
		return
	case message.Method == protocol.NotifyCancelled:
		p.closeQuestion(protocol.IDKey(message.Params.Get("requestId")))
		return
	case origin != nil:
	case message.Method == protocol.NotifyProgress:
		waiting := p.find(message.Params.Get(protocol.MetaProgressToken))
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
	var newest *host.Call
	var newestID int64
	for id, waiting := range p.pending {
		if waiting.call == nil || waiting.acknowledged != nil {
			continue
		}
		// Without a session, two calls of one user may come from two clients.
		if newest != nil && (newest.Caller.Audience != waiting.call.Caller.Audience || newest.Caller.Session == "") {
			return nil
		}
		if id > newestID {
			newest, newestID = waiting.call, id
		}
	}
	return newest
}

func (p *Peer) receiveQuestion(question *protocol.Message, origin *host.Call) {
	if origin == nil {
		origin = p.soleCaller()
	}
	key := protocol.IDKey(question.ID)
	ctx, cancel := context.WithCancel(p.ctx)
	p.mu.Lock()
	if len(p.questions) >= maxOpenQuestions || p.questions[key] != nil {
		p.mu.Unlock()
		cancel()
		return
	}
	p.questions[key] = cancel
	p.mu.Unlock()
	p.spawn(func() {
		defer p.closeQuestion(key)
		response, err := ask(ctx, question, origin)
		if err != nil {
			response = question.Fail(err)
		}
		if ctx.Err() == nil {
			_ = p.link.Send(ctx, response.WithID(question.ID), origin) // A broken link closes the peer.
		}
	})
}

func ask(ctx context.Context, question *protocol.Message, origin *host.Call) (*protocol.Message, error) {
	switch {
	case question.Method == protocol.MethodPing:
		return question.Reply(nil), nil
	case origin == nil:
		return nil, errors.New("no client can be asked: the request names no call, and no call is running or several clients have one")
	}
	return origin.Client.Ask(ctx, question)
}

func (p *Peer) closeQuestion(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cancel := p.questions[key]; cancel != nil {
		cancel()
		delete(p.questions, key)
	}
}
