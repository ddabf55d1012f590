package kv

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/internal/pause"
)

// The edge that embeds a bus also runs a keeper (package keeper), which does for all edges what JetStream has no request for.
// It answers on <fabric>.store.<verb>, with nothing if all is well, and otherwise with the problem.
const (
	// KeptPrefix starts the name of a nats-server that has a keeper. The rest is new at each start.
	KeptPrefix = "weft-embedded-"
	// VerbSync, with "<stream> <revision>", is answered when the disk has all that the stream had stored.
	VerbSync = "sync"
	// VerbState asks whether the store is known to fail.
	VerbState = "state"
	// VerbProbe is VerbState after a try of the disk.
	VerbProbe = "probe"
	// AnswerWait says that the store is restarting, after which it may well work.
	AnswerWait = "wait"
)

// ErrFailing marks the errors of an embedded store that cannot use its disk. It recovers by itself.
var ErrFailing = errors.New("the store cannot use its disk")

var errRestarting = errors.New("the store is restarting")

const (
	// topicKeeper holds the keeper's last complaint, for as long as showComplaint.
	topicKeeper   = "keeper"
	showComplaint = 3 * time.Second
	askTimeout    = time.Second
	// watchInterval is shorter than the time for which a keeper shows any failure.
	watchInterval = 500 * time.Millisecond
)

// syncMark says that a server's disk has a stream up to a revision.
type syncMark struct {
	server   string
	revision uint64
}

func (s *stream) isKept() bool {
	return strings.HasPrefix(s.conn.NATS.ConnectedServerName(), KeptPrefix)
}

// request returns ErrFailing if the keeper complains, and another error if it does not answer.
func (s *stream) request(ctx context.Context, verb, arguments string) error {
	reply, err := s.conn.NATS.RequestWithContext(ctx, s.conn.Fabric+".store."+verb, []byte(arguments))
	if err != nil {
		return err
	}
	switch string(reply.Data) {
	case "":
		return nil
	case AnswerWait:
		return errRestarting
	}
	err = fmt.Errorf("%w (%s)", ErrFailing, reply.Data)
	s.conn.StoreTrouble.SetFor(topicKeeper, err, showComplaint)
	return err
}

// ask returns ErrFailing or nil. It waits out a restart of the store.
func (s *stream) ask(ctx context.Context, verb string) error {
	if !s.isKept() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, askTimeout)
		err := s.request(attempt, verb, "")
		cancelAttempt()
		switch {
		case err == nil:
			s.conn.StoreTrouble.Clear(topicKeeper)
			return nil
		case errors.Is(err, ErrFailing):
			return err
		case !errors.Is(err, errRestarting):
			return nil
		case !pause.For(ctx, 50*time.Millisecond):
			return fmt.Errorf("%w yet (%w)", ErrFailing, err)
		}
	}
}

// diagnose follows a failure. JetStream says nothing when its disk refuses a write, so the keeper is asked.
func (s *stream) diagnose(ctx context.Context) error { return s.ask(ctx, VerbProbe) }

// checkWritable precedes a write, and saves it the wait for an answer that will not come. It asks only while there is trouble.
func (s *stream) checkWritable(ctx context.Context) error {
	if s.conn.StoreTrouble.Err() == nil {
		return nil
	}
	return s.ask(ctx, VerbState)
}

// watch returns when ctx ends, or with ErrFailing when the store fails.
func (s *stream) watch(ctx context.Context) error {
	for pause.For(ctx, watchInterval) {
		if err := s.ask(ctx, VerbState); err != nil {
			return err
		}
	}
	return nil
}

// sync follows a write to a durable stream, and waits until it would outlast a loss of power. The revision is 0 if it is
// not known. On a bus with no keeper, syncing is up to the bus.
func (s *stream) sync(ctx context.Context, revision uint64) error {
	if !s.isDurable {
		return nil
	}
	// While the connection is down, nothing says what kind of bus took the write.
	return s.retry(ctx, func(ctx context.Context) error {
		server := s.conn.NATS.ConnectedServerName()
		if server == "" {
			return nats.ErrDisconnected
		}
		if !strings.HasPrefix(server, KeptPrefix) {
			return nil
		}
		err := s.request(ctx, VerbSync, s.name+" "+strconv.FormatUint(revision, 10))
		if err == nil {
			s.synced.Store(&syncMark{server, revision})
		}
		return err
	})
}

// syncRead follows a read. JetStream shows a write before it is synced, and a reader must not act on what may yet be lost.
func (s *stream) syncRead(ctx context.Context, revision uint64) error {
	if !s.isDurable || !s.isKept() {
		return nil
	}
	if mark := s.synced.Load(); mark != nil && revision <= mark.revision && mark.server == s.conn.NATS.ConnectedServerName() {
		return nil
	}
	return s.sync(ctx, revision)
}
