package catalog

import (
	"slices"
	"time"

	"github.com/weft-mcp/weft/bus"
)

// Snapshot is the catalog at one moment. It, and all that it points to, is immutable.
type Snapshot struct {
	// Version changes whenever a list does, or a server says that one did.
	Version uint64
	// Services is sorted by name.
	Services []*Service

	byName   map[string]*Service
	replaced chan struct{}
}

// NewSnapshot returns a snapshot of services that are sorted by name.
func NewSnapshot(version uint64, services []*Service) *Snapshot {
	s := &Snapshot{Version: version, Services: services, byName: make(map[string]*Service, len(services)), replaced: make(chan struct{})}
	for _, service := range services {
		s.byName[service.Name] = service
	}
	return s
}

// Service returns the service of that name, or nil.
func (s *Snapshot) Service(name string) *Service { return s.byName[name] }

// Replaced is closed when there is a newer snapshot.
func (s *Snapshot) Replaced() <-chan struct{} { return s.replaced }

// Service is a name with interchangeable instances.
type Service struct {
	Name string
	// Manifest is the union of the instances' manifests, or the last one that was.
	// It is nil while no instance has described itself.
	Manifest  *Manifest
	Instances []Instance
	// Announced grows when a server says that its tools, prompts or resources changed.
	Announced [3]uint64
	// DownSince is when the service lost its last instance that takes calls, or zero.
	DownSince time.Time
	// Departed holds the last few instances that are gone, the oldest first.
	Departed []Departure
}

// Departure is the end of an instance.
type Departure struct {
	Instance, Process string
	At                time.Time
	// Silent says that it stopped beating, with no goodbye.
	Silent bool
}

// Instance returns the instance with that id, or nil.
func (s *Service) Instance(id string) *Instance {
	if s == nil {
		return nil
	}
	for i := range s.Instances {
		if s.Instances[i].Instance == id {
			return &s.Instances[i]
		}
	}
	return nil
}

// IsStarting reports whether a service, which may be nil, has no manifest yet, but an instance that is about to give one.
func (s *Service) IsStarting() bool {
	return s != nil && s.Manifest == nil && slices.ContainsFunc(s.Instances, func(in Instance) bool { return in.Problem == "" })
}

// HasStartingInstance is IsStarting, but also for a service that is listed from an earlier run.
func (s *Service) HasStartingInstance() bool {
	return s != nil && slices.ContainsFunc(s.Instances, func(in Instance) bool { return in.Manifest == nil && in.Problem == "" && !in.Draining })
}

// Problem returns an instance's reason for not serving, or "".
func (s *Service) Problem() string {
	for _, instance := range s.Instances {
		if instance.Problem != "" {
			return instance.Problem
		}
	}
	return ""
}

// Instance is one live worker of a service.
type Instance struct {
	*bus.Target
	// Manifest is nil until it has been fetched.
	Manifest *Manifest
	Capacity int
	Draining bool
	// Quiet says that the instance has missed a beat.
	Quiet     bool
	Problem   string
	Warning   string
	Degraded  string
	Unapplied string
	Pool      bus.PoolUsage
	Process   string
}

// TakesCalls reports whether new calls may go to the instance.
func (i *Instance) TakesCalls() bool { return i.Manifest != nil && !i.Draining && i.Problem == "" }
