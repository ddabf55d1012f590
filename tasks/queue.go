package tasks

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/edge"
	"github.com/weft-mcp/weft/protocol"
)

const (
	queueInterval = 500 * time.Millisecond
	readyTimeout  = 3 * time.Second
)

// queues are the services that may have queued tasks. The tasks themselves are only in the store.
type queues struct {
	mu        sync.Mutex
	byService map[string]*queue
	wake      chan struct{}
}

type queue struct {
	isNew     bool // something happened since the last pass began
	isPassing bool
	isFull    bool // the last pass ended for lack of room
	passed    time.Time
}

func (all *queues) signal() {
	select {
	case all.wake <- struct{}{}:
	default:
	}
}

func (all *queues) add(service string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byService[service] == nil {
		all.byService[service] = &queue{}
	}
	all.byService[service].isNew = true
	all.signal()
}

// hasRoom says that a task of the service has ended.
func (all *queues) hasRoom(service string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if q := all.byService[service]; q != nil && (q.isFull || q.isPassing) {
		q.isNew = true
		all.signal()
	}
}

// isBacklogged reports whether older tasks wait for room, which a new one must not take from them.
func (m *Manager) isBacklogged(service string) bool {
	m.queues.mu.Lock()
	defer m.queues.mu.Unlock()
	q := m.queues.byService[service]
	return q != nil && q.isFull
}

// serveQueues starts a pass over each queue that is this edge's, and whose service is there.
func (m *Manager) serveQueues() {
	ticker := time.NewTicker(queueInterval / 2)
	defer ticker.Stop()
	for {
		snapshot := m.catalog.Snapshot()
		m.queues.mu.Lock()
		for name, q := range m.queues.byService {
			switch service := snapshot.Service(name); {
			case q.isPassing:
			case service == nil || !m.isMine(name):
				delete(m.queues.byService, name) // A sweep brings it back.
			case !hasRoom(service):
				q.isFull = true
			case q.isNew || time.Since(q.passed) >= queueInterval:
				q.isNew, q.isPassing = false, true
				m.group.Go(func() { m.passOver(name, q) })
			}
		}
		m.queues.mu.Unlock()
		select {
		case <-m.life.Done():
			return
		case <-m.queues.wake:
		case <-ticker.C:
		case <-snapshot.Replaced():
		}
	}
}

func hasRoom(service *catalog.Service) bool {
	return service != nil && slices.ContainsFunc(service.Instances, func(in catalog.Instance) bool { return edge.HasRoom(&in) })
}

// passOver starts the queued tasks of a service, oldest first, while there is room.
func (m *Manager) passOver(service string, q *queue) {
	var entry bus.Entry
	var err error
	isEmpty, isFull := true, false
	for err == nil {
		if isFull = !hasRoom(m.catalog.Snapshot().Service(service)); isFull {
			break
		}
		if entry, err = m.index.Next(m.life, kindQueued+"."+service+".>", entry.Revision); err == nil && len(entry.Value) > 0 {
			isEmpty = false
			if err := m.dequeue(m.life, entry.Key); err != nil && !errors.Is(err, bus.ErrConflict) && m.life.Err() == nil {
				m.log.Warn("cannot start a queued task yet", "service", service, "cause", err)
			}
		}
	}
	m.queues.mu.Lock()
	defer m.queues.mu.Unlock()
	if q.isPassing, q.isFull, q.passed = false, isFull, time.Now(); q.isNew {
		m.queues.signal()
	} else if isEmpty && errors.Is(err, bus.ErrNotFound) {
		delete(m.queues.byService, service)
	}
}

func (m *Manager) dequeue(ctx context.Context, key string) error {
	r, err := m.indexed(ctx, key)
	if r == nil || time.Now().Before(r.NotBefore) {
		return err
	}
	_, err = m.start(ctx, r)
	if failure, ok := errors.AsType[*protocol.Error](err); ok {
		next := *r
		if err = m.lose(ctx, &next, failure); err == nil {
			err = m.save(ctx, r, &next)
		}
	}
	return err
}

// start records an instance for a new or queued task, and then sends it the call. It
// returns nil if the task must wait, and a *protocol.Error if it can never start.
func (m *Manager) start(ctx context.Context, r *record) (*record, error) {
	if r.isOverdue() {
		return nil, r.overdue()
	}
	body, err := m.body(ctx, r)
	if err != nil {
		return nil, err
	}
	request := protocol.NewRequest([]byte("1"), protocol.MethodCallTool, body.Object("request"))
	pinned := pinnedTo(request.Params)
	if pinned != "" && time.Since(m.began) > returnWait && m.catalog.Snapshot().Service(r.Job.Service).Instance(pinned) == nil {
		return nil, lost(r.Job.Service, errWorkerGone)
	}
	instance, err := m.edge.Place(ctx, &r.Job, pinned)
	if instance == nil || !m.isReady(ctx, r, instance) {
		return nil, err
	}
	next, startBy := *r, r.EndBy
	if !r.Started {
		next.EndBy, startBy = time.Now().Add(m.options.Limit), r.StartBy
	}
	next.Message, next.Ticket = "", bus.NewTicket(r.ID, instance.Target, time.Until(startBy))
	return m.takeOver(ctx, r, next, func(run *run) outcome { return run.attempt(instance, request) })
}

// isReady asks a fleet whether the task's device is awake. Any other service is ready.
func (m *Manager) isReady(ctx context.Context, r *record, instance *catalog.Instance) bool {
	if instance.Manifest == nil || !instance.Manifest.Fleet {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	body, err := m.body(ctx, r)
	if err != nil {
		return false
	}
	response, err := m.edge.AskAbout(ctx, &r.Job, instance.Instance, bus.MethodReady, body.Object("request"))
	return err == nil && (response.Error != nil || response.Result.Is("ready"))
}
