package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/throttle"
	"github.com/weft-mcp/weft/protocol"
)

const formatVersion = 1

// archive keeps each service's newest manifest in JetStream, so that the catalog
// outlives a restart of everything. Part n of a manifest has the key <service>.<n>.
type archive struct {
	store    *kv.Store
	log      *slog.Logger
	partSize func() int
	wake     chan struct{}

	mu      sync.Mutex
	pending map[string]*version // nil removes the service
}

// partHead is the first line of each part.
type partHead struct {
	Format int `json:"v"`
	// Digest is the one in the beats, and Content that of the joined parts.
	Digest  string `json:"digest"`
	Content string `json:"content"`
	Parts   int    `json:"parts"`
}

func openArchive(ctx context.Context, conn *bus.Conn) (*archive, error) {
	store, err := kv.New(conn, "catalog", 0)
	if err != nil {
		return nil, err
	}
	a := &archive{store: store, log: conn.Log, partSize: conn.ChunkSize, wake: make(chan struct{}, 1), pending: map[string]*version{}}
	return a, store.Open(ctx)
}

func partKey(service string, n int) string { return service + "." + strconv.Itoa(n) }

// load returns the stored services. One that is damaged comes back with its workers.
func (a *archive) load(ctx context.Context) (map[string]*version, error) {
	keys, err := a.store.Keys(ctx, "*.0")
	if errors.Is(err, kv.ErrFailing) {
		a.log.Warn("starting without the stored catalog; each service comes back with its workers", "cause", err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	versions := map[string]*version{}
	for _, key := range keys[:min(len(keys), maxServices)] {
		service := strings.TrimSuffix(key, ".0")
		if v, err := a.read(ctx, service); err == nil {
			versions[service] = v
		} else if !errors.Is(err, kv.ErrNotFound) {
			a.log.Warn("skipped a stored manifest", "service", service, "cause", err)
		}
	}
	return versions, ctx.Err()
}

func (a *archive) readPart(ctx context.Context, service string, n int) (head partHead, body []byte, err error) {
	entry, err := a.store.Read(ctx, partKey(service, n))
	if err != nil {
		return head, nil, err
	}
	if len(entry.Value) == 0 {
		return head, nil, kv.ErrNotFound
	}
	body, err = bus.SplitHead(entry.Value, &head)
	if err == nil && head.Format != formatVersion {
		err = fmt.Errorf("its format %d is from a newer Weft", head.Format)
	}
	return head, body, err
}

func (a *archive) read(ctx context.Context, service string) (*version, error) {
	head, raw, err := a.readPart(ctx, service, 0)
	for n := 1; n < head.Parts && err == nil; n++ {
		var body []byte
		_, body, err = a.readPart(ctx, service, n)
		raw = append(raw, body...)
	}
	if err != nil {
		return nil, err
	}
	if protocol.Digest(raw) != head.Content {
		return nil, errors.New("it was only partly written")
	}
	manifest, err := ParseManifest(service, raw)
	return &version{digest: head.Digest, manifest: manifest}, err
}

// save stores or removes a service in the background.
func (a *archive) save(service string, v *version) {
	a.mu.Lock()
	a.pending[service] = v
	a.mu.Unlock()
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *archive) run(ctx context.Context) {
	var retry <-chan time.Time
	seldom := throttle.Logger(a.log, time.Minute)
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-retry:
		}
		if err := a.flush(ctx); err != nil && ctx.Err() == nil {
			seldom.Warn("cannot store the catalog; calls are not affected", "cause", err)
			retry = time.After(5 * time.Second)
		}
	}
}

func (a *archive) flush(ctx context.Context) error {
	for {
		var service string
		var v *version
		a.mu.Lock()
		for service, v = range a.pending {
			break
		}
		a.mu.Unlock()
		if service == "" {
			return nil
		}
		if err := a.write(ctx, service, v); err != nil {
			return err
		}
		a.mu.Lock()
		if a.pending[service] == v {
			delete(a.pending, service)
		}
		a.mu.Unlock()
	}
}

func (a *archive) write(ctx context.Context, service string, v *version) error {
	stored, _, _ := a.readPart(ctx, service, 0) // If that fails, so will the writes.
	var head partHead
	var parts [][]byte
	if v != nil {
		parts = slices.Collect(slices.Chunk(v.manifest.raw, a.partSize()))
		head = partHead{Format: formatVersion, Digest: v.digest, Content: v.manifest.Digest, Parts: len(parts)}
	}
	if head == stored {
		return nil
	}
	// Part 0 goes last, because it vouches for the rest.
	for n := max(len(parts), stored.Parts) - 1; n >= 0; n-- {
		var value []byte
		if n < len(parts) {
			value = append(bus.AppendHead(nil, &head), parts[n]...)
		}
		if _, err := a.store.Put(ctx, partKey(service, n), value); err != nil {
			return err
		}
	}
	return nil
}
