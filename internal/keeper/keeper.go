// Package keeper adds to an embedded bus what its JetStream lacks: a sync on request, a word on why
// writes fail, and a check at each start that no record is lost or has gone back to an older version.
// Package kv is its client, at every edge of that bus.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/embedded"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/pause"
)

const (
	ledgerFolder  = "ledger"
	maxStreams    = 1024
	retryInterval = 250 * time.Millisecond
	topicDisk     = "disk"
)

var streamName = regexp.MustCompile(`^(KV|OBJ)_[A-Za-z0-9_-]+$`)

type keeper struct {
	conn  *bus.Conn
	js    jetstream.JetStream
	store *embedded.Store
	life  context.Context
	group sync.WaitGroup

	mu        sync.Mutex
	followers map[string]*follower
	syncers   map[string]*syncer
}

// BeforeOpen is for embedded.Options. With a stream's index, nats-server would not look at the stream's blocks, and damage
// would show only when a record is read. Without it, nats-server checks every record, and cuts a block at the first bad one.
func BeforeOpen(store *embedded.Store) {
	for _, stream := range ledgers(store) {
		dirs, _ := store.StreamDirs(stream)
		for _, dir := range dirs {
			_ = os.Remove(filepath.Join(dir, blockFolder, "index.db"))
		}
	}
}

// ledgers returns the streams that have one.
func ledgers(store *embedded.Store) (streams []string) {
	files, _ := os.ReadDir(filepath.Join(store.Dir(), ledgerFolder))
	for _, file := range files {
		if streamName.MatchString(file.Name()) {
			streams = append(streams, file.Name())
		}
	}
	return streams
}

// Start keeps the store of the bus that conn has joined, and returns when the fabric's streams have been checked.
func Start(ctx context.Context, conn *bus.Conn, store *embedded.Store) (stop func(), err error) {
	js, err := jetstream.New(conn.NATS)
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	k := &keeper{conn: conn, js: js, store: store, life: life, followers: map[string]*follower{}, syncers: map[string]*syncer{}}
	store.OnChange(func(problem error) {
		if problem == nil {
			conn.StoreTrouble.Clear(topicDisk)
		} else {
			conn.StoreTrouble.Set(topicDisk, fmt.Errorf("%w (%w)", kv.ErrFailing, problem))
		}
	})
	var known []*follower
	for _, stream := range ledgers(store) {
		if f := k.follow(stream); f != nil {
			known = append(known, f)
		}
	}
	k.group.Go(k.findStreams)
	var subscriptions []func()
	stop = func() {
		for _, unsubscribe := range subscriptions {
			unsubscribe()
		}
		cancel()
		k.group.Wait()
	}
	for subject, handle := range map[string]nats.MsgHandler{
		conn.Fabric + ".store.*": k.onRequest,
		// Other fabrics may share the bus, and get all but ledgers. A --bus-config may deny this edge their subjects.
		"*.store.*": func(msg *nats.Msg) {
			if !strings.HasPrefix(msg.Subject, conn.Fabric+".") {
				k.onRequest(msg)
			}
		},
		"$JS.EVENT.ADVISORY.STREAM.CREATED.*": func(msg *nats.Msg) { k.follow(lastToken(msg.Subject)) },
	} {
		unsubscribe, err := conn.Subscribe(subject, handle)
		if err != nil {
			stop()
			return nil, err
		}
		subscriptions = append(subscriptions, unsubscribe)
	}
	for _, f := range known {
		select {
		case <-f.tried:
		case <-ctx.Done():
			stop()
			return nil, ctx.Err()
		}
	}
	return stop, nil
}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// findStreams follows the streams that have no ledger yet, as in a store from an earlier release.
func (k *keeper) findStreams() {
	for {
		names := k.js.StreamNames(k.life)
		for name := range names.Name() {
			k.follow(name)
		}
		if names.Err() == nil || !pause.For(k.life, time.Second) {
			return
		}
	}
}

// follow returns the stream's follower, which it starts if need be. It returns nil for a stream that is not the fabric's.
func (k *keeper) follow(stream string) *follower {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, bucket, _ := strings.Cut(stream, "_")
	if k.followers[stream] == nil && len(k.followers) < maxStreams && streamName.MatchString(stream) && strings.HasPrefix(bucket, k.conn.Fabric+"_") {
		f := newFollower(k.conn, k.js, k.store, stream)
		k.followers[stream] = f
		k.group.Go(func() { f.run(k.life) })
	}
	return k.followers[stream]
}

func (k *keeper) onRequest(msg *nats.Msg) {
	switch lastToken(msg.Subject) {
	case kv.VerbState:
		answer(msg, k.store.Problem())
	case kv.VerbProbe:
		answer(msg, k.store.Probe())
	case kv.VerbSync:
		stream, number, _ := strings.Cut(string(msg.Data), " ")
		revision, err := strconv.ParseUint(number, 10, 64)
		if s := k.syncerOf(stream); s != nil && err == nil {
			s.add(msg, revision)
		} else {
			answer(msg, errors.New("it cannot sync that stream"))
		}
	}
}

func (k *keeper) syncerOf(stream string) *syncer {
	f := k.follow(stream)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.syncers[stream] == nil && len(k.syncers) < maxStreams && streamName.MatchString(stream) {
		s := newSyncer(k.store, stream, f)
		k.syncers[stream] = s
		k.group.Go(func() { s.run(k.life) })
	}
	return k.syncers[stream]
}

func answer(request *nats.Msg, problem error) {
	var text []byte
	if errors.Is(problem, embedded.ErrReopening) {
		text = []byte(kv.AnswerWait)
	} else if problem != nil {
		text = []byte(problem.Error())
	}
	_ = request.Respond(text) // Whoever misses it asks again.
}
