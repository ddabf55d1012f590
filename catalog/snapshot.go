package catalog

import (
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
	Quiet   bool
	Problem string
	Process string
}

// TakesCalls reports whether new calls may go to the instance.
func (i *Instance) TakesCalls() bool { return i.Manifest != nil && !i.Draining && i.Problem == "" }
