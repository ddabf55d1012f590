package servers

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/backoff"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/servers/config"
	"github.com/weft-mcp/weft/internal/redact"
)

// An instance that has failed, and an edit whose server does not start, are tried again after a wait that doubles.
const shortestRetry, longestRetry = 250 * time.Millisecond, 10 * time.Second

// service hosts one entry of a file, through all its edits.
//
//	start ──▶ serving ── an edit ──▶ trial ── passes ──▶ the new entry is started
//	  ▲         │   ▲                  │
//	  │       fails └──── undone ──────┘   (while the trial fails, it is repeated)
//	  │         ▼
//	  └──── backing off
type service struct {
	file *File
	log  *slog.Logger
	// shutdown ends with the program, and ctx also when the entry is removed.
	shutdown, ctx context.Context
	remove        context.CancelCauseFunc
	// tried is closed when the first server is listed or has failed, and ended when the last has stopped.
	tried, ended chan struct{}
	noteTried    func()
	instances    sync.WaitGroup

	// latest is the entry as the file has it. The file's lock guards it; run gets it through edits.
	latest edit
	edits  chan edit
	// An edit does not take effect if the file or the entry is broken, or while its trial has failed.
	broken, failedTrial cause
}

// cause holds the text of an error, or none. It is safe for concurrent use.
type cause struct{ text atomic.Value }

func (c *cause) set(err error) {
	if err == nil {
		c.text.Store("")
		return
	}
	c.text.Store(redact.Cut(err.Error(), redact.MaxMessage))
}

func (c *cause) get() string {
	text, _ := c.text.Load().(string)
	return text
}

// edit is one version of an entry. Its context ends when there is a newer one.
type edit struct {
	entry     *config.Entry
	ctx       context.Context
	supersede context.CancelFunc
}

// instance is a server on the bus.
type instance struct {
	*server
	ctx   context.Context
	stop  context.CancelCauseFunc
	began time.Time
	ended chan struct{}
	// failed is closed, with err set, if it ends although nobody has stopped it.
	failed chan struct{}
	err    error
}

func newService(shutdown context.Context, file *File, name string) *service {
	s := &service{
		file: file, log: file.conn.Log.With("service", name), shutdown: shutdown,
		tried: make(chan struct{}), ended: make(chan struct{}), edits: make(chan edit, 1),
	}
	s.ctx, s.remove = context.WithCancelCause(shutdown)
	s.noteTried = sync.OnceFunc(func() { close(s.tried) })
	return s
}

// want makes the service move on to an entry, in place of any that it has yet to start.
func (s *service) want(entry *config.Entry) {
	if s.latest.entry != nil {
		s.latest.supersede()
	}
	ctx, supersede := context.WithCancel(s.ctx)
	s.latest = edit{entry, ctx, supersede}
	select {
	case <-s.edits:
	default:
	}
	s.edits <- s.latest
}

// run hosts the entry until it is removed or the program ends. Removed, unless nil, is an earlier service of the same name.
func (s *service) run(removed *service) {
	defer close(s.ended)
	defer s.instances.Wait()
	first := s.newServer((<-s.edits).entry)
	if removed != nil {
		defer func() { <-removed.ended }()
		awaitHandOver(removed.ended, first)
	}
	current := s.start(first)
	delay := backoff.Delay{Min: shortestRetry, Max: longestRetry}
	var logged string
	var retry <-chan time.Time
	for {
		failed := current.failed
		if retry != nil {
			failed = nil // Its failure has been seen.
		}
		select {
		case <-s.ctx.Done():
			return
		case next := <-s.edits:
			s.failedTrial.set(nil)
			current = s.replace(next.ctx, current, next.entry)
			delay.Reset()
			logged, retry = "", nil
		case <-failed:
			if time.Since(current.began) > longestRetry {
				delay.Reset() // It had worked, so this is a new failure.
				logged = ""
			}
			if current.err.Error() != logged {
				logged = current.err.Error()
				s.log.Error("cannot host the server", "cause", logged)
			}
			retry = time.After(delay.Next())
		case <-retry:
			current, retry = s.start(s.newServer(current.Entry)), nil
		}
	}
}

func (s *service) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

func (s *service) newServer(entry *config.Entry) *server {
	return newHosted(entry, s.file.options.Site, s.file.conn.Log, hostedFrom+"="+s.file.absolutePath)
}

// start puts a server on the bus.
func (s *service) start(server *server) *instance {
	in := &instance{server: server, began: time.Now(), ended: make(chan struct{}), failed: make(chan struct{})}
	in.ctx, in.stop = context.WithCancelCause(s.ctx)
	in.onDescribe = func(manifest *bus.Manifest) error {
		defer s.noteTried()
		if manifest != nil && describesWeft(manifest) {
			s.file.conn.Log.Info("skipped an entry that is Weft itself", "entry", in.Entry.Service)
			in.stop(host.ErrRemoved)
			return host.ErrRemoved
		}
		return nil
	}
	s.instances.Go(func() {
		defer close(in.ended)
		defer s.noteTried()
		defer in.stop(nil)
		err := host.Serve(in.ctx, s.file.conn, in.backend(), host.Options{
			Service: in.Entry.Service, Drain: s.file.options.Drain, Shutdown: s.shutdown, Warning: in.warning(),
			Report: func() host.Report {
				report := in.report()
				report.Unapplied = cmp.Or(s.broken.get(), s.failedTrial.get())
				return report
			},
		})
		if in.ctx.Err() == nil {
			in.err = cmp.Or(err, errors.New("its backend has ended"))
			close(in.failed)
		}
	})
	return in
}
