package catalog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/weft-mcp/weft/bus"
)

// service is the changing state behind a Service.
type service struct {
	name      string
	instances map[string]*instance
	// listed is the union of the versions in sources, of which newest is the first.
	listed     *Manifest
	sources    []*version
	newest     *version
	announced  [3]uint64
	emptySince time.Duration
	downSince  time.Time
	fetching   bool
	departed   []Departure
	// yielded is the last cause that was logged for ignoring a fleet of this name.
	yielded string
}

// instance is the changing state behind an Instance.
type instance struct {
	target   *bus.Target
	beat     bus.Beat // less its clock
	version  *version
	changes  [3]uint64 // those of beat.Changes that were passed on
	lastBeat time.Duration
	retryAt  time.Duration
	quiet    bool
	// outdated says that the manifest is no longer the one that beat names, so only the next beat is worth a fetch.
	outdated bool
}

// version is what a digest stands for: a manifest, or the reason that there is none.
type version struct {
	digest   string
	manifest *Manifest
	problem  string
}

func (s *service) versionWith(digest string) *version {
	if s.newest != nil && s.newest.digest == digest {
		return s.newest
	}
	for _, in := range s.instances {
		if in.version != nil && in.version.digest == digest {
			return in.version
		}
	}
	return nil
}

func (s *service) noteDeparture(in *instance, silent bool) {
	const kept = 8
	gone := Departure{Instance: in.target.Instance, Process: in.beat.Process, At: time.Now(), Silent: silent}
	s.departed = append(s.departed[max(0, len(s.departed)+1-kept):], gone)
}

// newestFirst orders the instances alike on every edge.
func (s *service) newestFirst() []*instance {
	return slices.SortedFunc(maps.Values(s.instances), func(a, b *instance) int {
		return cmp.Or(cmp.Compare(b.beat.Since, a.beat.Since), cmp.Compare(a.target.Instance, b.target.Instance))
	})
}

// relist lists what the instances that take calls offer. With none, the last
// lists stay. It reports whether the newest version has changed.
func (s *service) relist() bool {
	var sources []*version
	var manifests []*Manifest
	for _, in := range s.newestFirst() {
		if v := in.version; v != nil && v.manifest != nil && in.beat.Phase == bus.Serving && !slices.Contains(sources, v) {
			sources, manifests = append(sources, v), append(manifests, v.manifest)
		}
	}
	if len(sources) == 0 || slices.Equal(sources, s.sources) {
		return false
	}
	previous := s.newest
	s.sources, s.listed, s.newest = sources, union(manifests), sources[0]
	return s.newest != previous
}

func (s *service) snapshot() *Service {
	out := &Service{Name: s.name, Manifest: s.listed, Announced: s.announced}
	// One that was only cut off may be back.
	out.Departed = slices.DeleteFunc(slices.Clone(s.departed), func(gone Departure) bool { return s.instances[gone.Instance] != nil })
	isUp := false
	for _, in := range s.newestFirst() {
		shown := Instance{
			Target: in.target, Capacity: in.beat.Capacity, Draining: in.beat.Phase != bus.Serving, Quiet: in.quiet, Problem: in.beat.Problem,
			Warning: in.beat.Warning, Degraded: in.beat.Degraded, Unapplied: in.beat.Unapplied, Pool: in.beat.Pool, Process: in.beat.Process,
		}
		if in.version != nil {
			shown.Manifest, shown.Problem = in.version.manifest, cmp.Or(shown.Problem, in.version.problem)
		}
		out.Instances, isUp = append(out.Instances, shown), isUp || shown.TakesCalls()
	}
	if isUp {
		s.downSince = time.Time{}
	} else if s.downSince.IsZero() {
		s.downSince = time.Now()
	}
	out.DownSince = s.downSince
	return out
}
