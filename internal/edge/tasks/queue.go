package tasks

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/recent"
)

const (
	scanInterval = 500 * time.Millisecond
	// backlogLasts is how long the word that a queue waits for room counts. The queue's edge repeats it each scanInterval.
	backlogLasts = 3 * scanInterval
)

// scheduler starts queued tasks, oldest first. One edge owns the queue of each service.
//
// Edges do not know each other's load, so a worker may refuse a task for which its edge saw room.
// Such a task is queued again, at the end of the index. A refusal then gives it back its place.
type scheduler struct {
	log    *slog.Logger
	peers  *edges.Group
	runner *runner
	wake   chan struct{}
	// backlogs says, by backlogName, when tasks were last said to wait for room. Every edge has it.
	backlogs *lru.Cache[string, time.Time]

	mu     sync.Mutex
	queues map[string]*queue // of the services that may have queued tasks
}

type queue struct {
	isNew      bool // something happened since the last scan began
	isScanning bool
	isFull     bool            // tasks may be waiting for room
	fullUsers  map[string]bool // those whose tasks the last scan passed over, for want of a share
	scanned    time.Time
	refused    []waiter    // those that the next scan must try first
	cursor     queueCursor // only the running scan uses it
}

// refusal says that an instance has refused a task, which is in its queue again.
type refusal struct {
	Instance string    `json:"instance"`
	User     string    `json:"user,omitempty"`
	Key      string    `json:"key"` // in the index
	Created  time.Time `json:"created"`
}

func newScheduler(edge Edge, runner *runner) *scheduler {
	s := &scheduler{
		log: edge.Conn.Log, peers: edge.Peers, runner: runner, wake: make(chan struct{}, 1),
		backlogs: recent.NewLocked[string, time.Time](16_384), queues: map[string]*queue{},
	}
	runner.onRoom = s.onRoom
	edge.Peers.On(topicQueued, func(service []byte, done func()) {
		defer done()
		s.add(string(service))
	})
	edge.Peers.On(topicBacklog, func(service []byte, done func()) {
		defer done()
		s.backlogs.Add(string(service), time.Now())
	})
	edge.Peers.On(topicRefused, s.onRefusal)
	return s
}

func (s *scheduler) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// add has the service's queue scanned, with the refused tasks first.
func (s *scheduler) add(service string, refused ...waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[service]
	if q == nil {
		q = &queue{}
		s.queues[service] = q
	}
	if len(q.refused) < maxWaiters {
		q.refused = append(q.refused, refused...)
	}
	q.isNew = true
	s.signal()
}

func (s *scheduler) onRefusal(event []byte, done func()) {
	defer done()
	var r refusal
	if json.Unmarshal(event, &r) == nil {
		service, user := parseIndexKey(r.Key).owner, cmp.Or(r.User, anyone)
		s.runner.workers.refused.Add(seat{r.Instance, user}, time.Now())
		s.backlogs.Add(backlogName(service, user), time.Now())
		s.add(service, waiter{key: r.Key, user: r.User, created: r.Created})
	}
}

func (s *scheduler) onRoom(service string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q := s.queues[service]; q != nil && (q.isFull || q.isScanning || len(q.fullUsers) > 0) {
		q.isNew = true
		s.signal()
	}
}

// backlog stands for the tasks of one user, or of anyone, that wait for room at a service.
type backlog struct{ service, user string }

func backlogName(service, user string) string {
	if user == anyone {
		return service
	}
	return service + " " + user
}

// isBacklogged reports whether older tasks wait for room which a new one of that user must not take from them.
func (s *scheduler) isBacklogged(service, user string) bool {
	if s.wasAnnounced(service, anyone, backlogLasts) || s.wasAnnounced(service, user, backlogLasts) {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[service]
	return q != nil && (q.isFull || q.fullUsers[user])
}

func (s *scheduler) wasAnnounced(service, user string, within time.Duration) bool {
	at, ok := s.backlogs.Peek(backlogName(service, user))
	return ok && time.Since(at) < within
}

// announceIfFull tells every edge if a service that is up has no room for a user's tasks. It does so once in a scanInterval.
func (s *scheduler) announceIfFull(name, user string) {
	if s.wasAnnounced(name, user, scanInterval) {
		return
	}
	workers := s.runner.workers
	if service := workers.service(name); service != nil && service.DownSince.IsZero() && workers.anyWithRoom(name, user) == nil {
		s.peers.Announce(topicBacklog, []byte(backlogName(name, user)))
	}
}

// run scans each queue that is this edge's, whenever its service has room, until ctx ends.
func (s *scheduler) run(ctx context.Context) {
	var scans sync.WaitGroup
	defer scans.Wait()
	ticker := time.NewTicker(scanInterval / 2)
	defer ticker.Stop()
	for {
		catalogChanged := s.runner.workers.router.Catalog.Snapshot().Replaced()
		due, full := s.takeDue()
		for service, q := range due {
			scans.Go(func() { s.scan(ctx, service, q) })
		}
		for _, waiting := range full {
			s.announceIfFull(waiting.service, waiting.user)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-ticker.C:
		case <-catalogChanged:
		}
	}
}

// takeDue returns the queues that must now be scanned, and who waits for room.
func (s *scheduler) takeDue() (due map[string]*queue, full []backlog) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due = map[string]*queue{}
	for service, q := range s.queues {
		for user := range q.fullUsers {
			full = append(full, backlog{service, user})
		}
		switch {
		case q.isScanning:
		case s.runner.workers.service(service) == nil || !s.peers.Owns(service):
			delete(s.queues, service) // A sweep brings it back.
		case s.runner.workers.anyWithRoom(service, anyone) == nil:
			q.isFull = true
			full = append(full, backlog{service, anyone})
		case q.isNew || time.Since(q.scanned) >= scanInterval:
			q.cursor.putFirst(q.refused)
			q.isNew, q.isScanning, q.refused = false, true, nil
			due[service] = q
		}
	}
	return due, full
}

// scan starts the queued tasks of a service, and forgets its queue once that is empty.
func (s *scheduler) scan(ctx context.Context, service string, q *queue) {
	err := s.scanQueue(ctx, service, &q.cursor, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(q.refused) > 0 || s.runner.workers.anyWithRoom(service, anyone) == nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	q.isScanning, q.isFull, q.scanned = false, errors.Is(err, errFull), time.Now()
	q.fullUsers = q.cursor.fullUsers
	if q.isNew {
		s.signal()
	} else if err == nil && q.cursor.isEmpty() {
		delete(s.queues, service)
	}
}
