package streamable

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/transport/web"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// batchReply lets the calls of a batch share one reply. It implements call.Sink.
// It keeps no reserved room, since a result must not wait for room that only the end of its own batch frees.
type batchReply struct {
	call.Discard
	mu        sync.Mutex
	out       *reply
	responses []*protocol.Message // those not yet written, by their place in the batch
	leases    []*share.Lease      // of those responses
}

// postBatch runs the messages of a JSON-RPC batch at the same time.
func (r request) postBatch(body []byte) {
	elements, err := r.splitBatch(body)
	if err != nil {
		r.Refuse(nil, err)
		return
	}
	user, cost := r.Caller.Identity.User, len(elements)*budget.CallBytes
	if !r.Edge.Budget().Enter(user, cost) {
		r.Refuse(nil, budget.ErrBusy)
		return
	}
	defer r.Edge.Budget().Leave(user, cost)
	out, ctx := r.newReply()
	defer out.close()
	batch := &batchReply{out: out, responses: make([]*protocol.Message, len(elements)), leases: make([]*share.Lease, len(elements))}
	var group sync.WaitGroup
	for i, element := range elements {
		group.Go(func() {
			response, lease := r.handleElement(ctx, element, batch)
			batch.add(i, response, lease)
		})
	}
	group.Wait()
	batch.finish()
	for _, lease := range batch.leases {
		lease.Release()
	}
}

func (r request) splitBatch(body []byte) ([][]byte, error) {
	elements, err := protocol.SplitBatch(body)
	if err != nil {
		return nil, err
	}
	revision := r.Header.Get(protocol.HeaderRevision)
	if revision <= protocol.Revision20250326 {
		if err := r.attach(); err != nil {
			return nil, err
		}
		revision = r.Caller.Session.Revision
	}
	return elements, protocol.CheckBatches(revision)
}

func (r request) handleElement(ctx context.Context, element []byte, batch *batchReply) (*protocol.Message, *share.Lease) {
	message, err := protocol.ParseValid(element)
	if err == nil && message.Method == protocol.MethodInitialize {
		err = protocol.Errorf(protocol.CodeInvalidRequest, "initialize cannot be part of a batch")
	}
	caller := r.Caller
	if err != nil {
		r.Edge.Recorder().Reject(&caller, message, err)
		return message.Fail(err), nil
	}
	response := r.Edge.Handle(ctx, &caller, message, batch)
	if !message.IsRequest() {
		return nil, nil
	}
	return r.fit(message, response, nil)
}

func (b *batchReply) Send(_ string, message *protocol.Message) error {
	if message == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.flushLocked()
	return b.out.Send("", message)
}

func (b *batchReply) Idle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.out.Idle()
	b.flushLocked()
}

func (b *batchReply) add(i int, response *protocol.Message, lease *share.Lease) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.responses[i], b.leases[i] = response, lease
	b.flushLocked()
}

// flushLocked writes the responses so far, once the reply is a stream.
func (b *batchReply) flushLocked() {
	for i, response := range b.responses {
		if response != nil && (b.out.streaming || b.out.mustStream) {
			b.out.respond(response, http.StatusOK)
			b.responses[i] = nil
			b.leases[i].Release()
		}
	}
}

func (b *batchReply) finish() {
	w := b.out.request.W
	responses := slices.DeleteFunc(b.responses, func(m *protocol.Message) bool { return m == nil })
	if len(responses) == 0 {
		if !b.out.streaming {
			w.WriteHeader(http.StatusAccepted)
		}
		return
	}
	web.StartJSON(w)
	separator := "["
	for _, response := range responses {
		_, _ = w.Write([]byte(separator))
		_, _ = response.WriteTo(web.PacedWriter{W: w})
		separator = ","
	}
	_, _ = w.Write([]byte("]"))
}
