package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/backoff"
	"github.com/weft-mcp/weft/internal/pause"
)

// ErrAccount marks the refusal of a stream by the limits of the NATS account, which no waiting changes.
var ErrAccount = errors.New("the NATS account refuses it")

const (
	// storePatience outlasts the election of a new leader.
	storePatience  = 8 * time.Second
	attemptTimeout = 2 * time.Second
	// showFailure is how long a failed write counts as a problem, if no later write to its stream succeeds.
	showFailure = time.Minute

	replicas = 3
	// metaWantsReplicas marks a stream that has one replica only because the bus could not give it more.
	metaWantsReplicas = "weft_wants_replicas"

	streamLimitReached, maxBytesRequired, maxBytesTooLarge, noStorageLeft = 10027, 10113, 10122, 10047
)

// stream is the JetStream stream under a bucket of keys or objects.
type stream struct {
	conn *bus.Conn
	js   jetstream.JetStream
	name string
	// create makes the bucket with the Replicas, MaxBytes and Metadata of that configuration.
	create func(context.Context, jetstream.StreamConfig) error
	// complete, if set, adds what the bucket cannot work without to a stream that an operator has made. It reports whether any was missing.
	complete func(*jetstream.StreamConfig) bool

	isDurable bool
	synced    atomic.Pointer[syncMark]
}

// Open makes sure that the bucket exists, with three replicas where the bus has three nodes. One that exists keeps its settings.
// While an embedded store is failing, Open does nothing, and the bucket is made at its first use.
func (s *stream) Open(ctx context.Context) error {
	err := s.ensure(ctx)
	if errors.Is(err, ErrFailing) {
		return nil
	}
	if errors.Is(err, ErrAccount) {
		s.noteWrite(ctx, err)
	}
	return err
}

func (s *stream) ensure(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	// A cluster leaves requests unanswered that overlap another edge's for the same bucket.
	delay := backoff.Delay{Min: 250 * time.Millisecond, Max: storePatience}
	for {
		patience := delay.Next()
		attempt, cancelAttempt := context.WithTimeout(ctx, patience+rand.N(patience))
		err := s.findOrCreate(attempt)
		cancelAttempt()
		if err == nil {
			return nil
		}
		if failure := s.diagnose(ctx); failure != nil {
			return failure
		}
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return s.explain(err)
		}
	}
}

func (s *stream) findOrCreate(ctx context.Context) error {
	found, err := s.js.Stream(ctx, s.name)
	if err == nil {
		return s.update(ctx, found.CachedInfo().Config)
	}
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	config := jetstream.StreamConfig{Replicas: replicas, MaxBytes: s.conn.StreamSize}
	err = s.create(ctx, config)
	if codeOf(err) != 0 && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // Fewer nodes, or fewer that are up.
		config.Replicas, config.Metadata = 1, map[string]string{metaWantsReplicas: "3"}
		err = s.create(ctx, config)
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // Another edge was faster.
		return nil
	}
	return err
}

// update changes only what Weft has left unfinished. All else in the configuration is the operator's.
func (s *stream) update(ctx context.Context, config jetstream.StreamConfig) error {
	if s.complete != nil && s.complete(&config) {
		if _, err := s.js.UpdateStream(ctx, config); err != nil {
			return err
		}
	}
	if config.Metadata[metaWantsReplicas] != "" && s.conn.NATS.ConnectedClusterName() != "" {
		delete(config.Metadata, metaWantsReplicas)
		if config.Replicas == 1 {
			config.Replicas = replicas
		}
		_, _ = s.js.UpdateStream(ctx, config) // If the nodes are still too few, the next start tries again.
	}
	return nil
}

// explain words why the stream cannot be opened.
func (s *stream) explain(err error) error {
	var advice string
	switch code := codeOf(err); {
	case code == maxBytesRequired:
		advice = "give each stream a size, as in --stream-size 256MiB"
	case code == streamLimitReached:
		advice = "a fabric needs 11 streams, or 12 on a cluster, so raise the account's max_streams"
	case code == maxBytesTooLarge, code == noStorageLeft && s.conn.StreamSize > 0:
		advice = "lower --stream-size, which each of a fabric's 11 or 12 streams reserves"
	default:
		return fmt.Errorf("opening the stream %s (the bus needs JetStream and nats-server 2.11 or later): %w", s.name, err)
	}
	refusal, _ := errors.AsType[*jetstream.APIError](err)
	return fmt.Errorf("cannot make the stream %s, since %w (%s); %s", s.name, ErrAccount, refusal.Description, advice)
}

// codeOf returns the code with which JetStream has refused a request, or 0.
func codeOf(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// retry repeats an operation until the store answers it.
func (s *stream) retry(ctx context.Context, operation func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, attemptTimeout)
		err := operation(attempt)
		cancelAttempt()
		if isAnswer(err) || errors.Is(err, ErrFailing) {
			return err
		}
		if failure := s.diagnose(ctx); failure != nil {
			return failure
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrNoStreamResponse) {
			err = cmp.Or(s.ensure(ctx), err)
		} else if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && !s.isTemporary(refusal) {
			return fmt.Errorf("%w: %s", ErrRefused, refusal.Description)
		}
		if errors.Is(err, ErrAccount) {
			return err
		}
		if s.conn.NATS.IsClosed() || !pause.For(ctx, 100*time.Millisecond) {
			return fmt.Errorf("the store does not answer: %w", err)
		}
	}
}

func isAnswer(err error) bool {
	return err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict)
}

// isTemporary reports whether an error comes from an election or a restart.
func (s *stream) isTemporary(err *jetstream.APIError) bool {
	if err.ErrorCode == jetstream.JSErrCodeJetStreamNotEnabled || err.ErrorCode == jetstream.JSErrCodeJetStreamNotEnabledForAccount {
		return s.isKept() // An embedded bus lacks JetStream only while its store is being reopened.
	}
	const temporarilyUnavailable, notLeader, streamOffline = 10008, 10009, 10118
	return err.ErrorCode == temporarilyUnavailable || err.ErrorCode == notLeader || err.ErrorCode == streamOffline
}

// noteWrite keeps the outcome of a write for the edge's status, unless its caller has given up.
func (s *stream) noteWrite(ctx context.Context, err error) {
	if err == nil {
		s.conn.StoreTrouble.Clear(s.name)
		return
	}
	if isAnswer(err) || errors.Is(err, ErrFailing) || ctx.Err() != nil {
		return
	}
	if errors.Is(err, context.DeadlineExceeded) && !s.isKept() { // nats-server does not answer a write that its disk has refused.
		err = fmt.Errorf("%w (it may have no leader; a nats-server whose disk has been full needs a restart)", err)
	}
	if s.conn.StoreTrouble.SetFor(s.name, fmt.Errorf("the last write to %s failed: %w", s.name, err), showFailure) {
		s.conn.Log.Error("cannot write to the store", "stream", s.name, "cause", err)
	}
}
