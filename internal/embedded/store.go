package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/weft-mcp/weft/internal/pause"
)

const (
	// reopenInterval is how often a failed store tries its disk, and so the least time for which it shows a failure.
	reopenInterval = time.Second
	// A store needs this much room, and this many free descriptors, to open.
	probeBytes, probeDescriptors = 64 << 10, 32
)

// ErrReopening is the Problem of a Store while JetStream restarts. Until that is over, a stream may seem not to exist.
var ErrReopening = errors.New("it is being reopened")

// Store is a server's JetStream. After one failed write, nats-server refuses all later ones until JetStream is restarted.
// So a Store waits until the disk works, and then restarts JetStream alone. Connections and calls are not touched.
//
//	open ──a write or a probe fails──► failing, and still readable ──a probe succeeds──► restarted ──► open
type Store struct {
	nats       *server.Server
	config     server.JetStreamConfig
	log        *slog.Logger
	lock       *flock.Flock
	beforeOpen func(*Store)
	failed     chan struct{} // holds a value if something has failed since JetStream last stopped

	probing sync.Mutex
	probed  time.Time

	mu          sync.Mutex
	problem     error
	isReopening bool
	onChange    func(problem error)
	opening     Opening
	end         context.CancelFunc // of opening
}

// Opening is the time from one start of JetStream to the next. Its context ends with it.
type Opening struct {
	context.Context
	Began time.Time
}

func newOpening(began time.Time) (Opening, context.CancelFunc) {
	ctx, end := context.WithCancel(context.Background())
	return Opening{ctx, began}, end
}

func newStore(config *server.Options, log *slog.Logger, beforeOpen func(*Store)) *Store {
	s := &Store{
		log: log, lock: flock.New(filepath.Join(config.StoreDir, "lock")), beforeOpen: beforeOpen, failed: make(chan struct{}, 1),
		config: server.JetStreamConfig{
			StoreDir: config.StoreDir, SyncInterval: config.SyncInterval, SyncAlways: config.SyncAlways, Strict: !config.NoJetStreamStrict,
			MaxMemory: config.JetStreamMaxMemory, MaxStore: config.JetStreamMaxStore, Domain: config.JetStreamDomain,
			CompressOK: true, UniqueTag: config.JetStreamUniqueTag,
		},
	}
	s.opening, s.end = newOpening(time.Now())
	return s
}

// Dir returns the data directory. JetStream has only one folder of it.
func (s *Store) Dir() string { return s.config.StoreDir }

// StreamDirs returns the folder of a stream in each account that has one of that name.
func (s *Store) StreamDirs(stream string) (dirs []string, err error) {
	root := filepath.Join(s.Dir(), server.JetStreamStoreDir)
	accounts, err := os.ReadDir(root)
	for _, account := range accounts {
		dir := filepath.Join(root, account.Name(), "streams", stream)
		if _, err := os.Stat(dir); err == nil {
			dirs = append(dirs, dir)
		}
	}
	return dirs, err
}

// claim keeps a second server out: nats-server does not, and two would corrupt the store.
func (s *Store) claim() error {
	if s.lock.Locked() {
		return nil
	}
	if err := os.MkdirAll(s.Dir(), 0o700); err != nil {
		return fmt.Errorf("making the data directory: %w", err)
	}
	locked, err := s.lock.TryLock()
	switch {
	case err != nil:
		return fmt.Errorf("locking the data directory: %w", err)
	case !locked:
		return fmt.Errorf("another edge uses the data directory %s; join its bus with --nats, or choose another --data", s.Dir())
	case s.beforeOpen != nil:
		s.beforeOpen(s)
	}
	return nil
}

// tryDisk fails unless the store is this server's, and has room and descriptors.
func (s *Store) tryDisk() error {
	s.probing.Lock()
	defer s.probing.Unlock()
	s.probed = time.Now()
	if err := s.claim(); err != nil {
		return err
	}
	path := filepath.Join(s.Dir(), "probe")
	defer func() { _ = os.Remove(path) }()
	if err := os.WriteFile(path, make([]byte, probeBytes), 0o600); err != nil {
		return err
	}
	for range probeDescriptors {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
	}
	return nil
}

func isOutOfRoom(err error) bool {
	const windowsDiskFull = syscall.Errno(112)
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG) ||
		runtime.GOOS == "windows" && errors.Is(err, windowsDiskFull)
}

// Problem returns why the store cannot write, or nil. Clients may see it, so it names no path.
func (s *Store) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isReopening {
		return ErrReopening
	}
	return s.problem
}

// Probe is Problem after a try of the disk, for a failure that nats-server has not put down to it.
func (s *Store) Probe() error {
	s.probing.Lock()
	isDue := time.Since(s.probed) > reopenInterval/10
	s.probing.Unlock()
	if isDue && s.Problem() == nil {
		if err := s.tryDisk(); err != nil {
			s.Fail(err)
		}
	}
	return s.Problem()
}

// Fail reports that the disk has refused an operation on the store.
func (s *Store) Fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.failed <- struct{}{}:
	default:
	}
	if s.problem == nil {
		s.log.Error("the store cannot use its disk, and recovers once it can; calls that need no store go on", "data", s.Dir(), "cause", cause)
	}
	parts := strings.Split(cause.Error(), ": ")
	s.setProblemLocked(errors.New(parts[len(parts)-1]))
}

func (s *Store) setProblemLocked(problem error) {
	s.problem = problem
	if s.onChange != nil {
		s.onChange(problem)
	}
}

// OnChange has each new cause of failure, or nil, passed to a function, beginning with the present one. It must not call the Store.
func (s *Store) OnChange(report func(problem error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onChange = report
	report(s.problem)
}

// Opening returns the present one.
func (s *Store) Opening() Opening {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.opening
}

// onLog takes each of nats-server's warnings and errors, since nothing else tells of all failed writes.
func (s *Store) onLog(text string) {
	for _, sign := range []string{"ritical write error", "disabling JetStream", "will be DISABLED"} {
		if strings.Contains(text, sign) {
			s.Fail(errors.New(text))
			return
		}
	}
}

// run reopens the store after each failure, until ctx ends.
func (s *Store) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.failed:
		}
		if !pause.For(ctx, reopenInterval) {
			return
		}
		if err := s.reopen(); err != nil {
			s.Fail(err)
		}
	}
}

func (s *Store) reopen() error {
	if err := s.tryDisk(); err != nil {
		return err
	}
	s.mu.Lock()
	s.isReopening = true
	s.mu.Unlock()
	err := errors.Join(dropDispatcher(s.nats), s.nats.ShutdownJetStream())
	select {
	case <-s.failed: // That was of the files which are now closed.
	default:
	}
	began := time.Now()
	// nats-server leaves out a stream that it cannot open, so the disk must still work afterwards.
	err = cmp.Or(err, s.open(), s.tryDisk())

	s.mu.Lock()
	defer s.mu.Unlock()
	s.isReopening = false
	s.end()
	s.opening, s.end = newOpening(began)
	if err == nil && len(s.failed) == 0 {
		s.log.Info("the store works again")
		s.setProblemLocked(nil)
	}
	return err
}

func (s *Store) open() error {
	config := s.config // The server changes it.
	err := s.nats.EnableJetStream(&config)
	if err != nil {
		_ = s.nats.ShutdownJetStream()
	}
	return err
}
