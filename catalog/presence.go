package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

const (
	quietAfter   = bus.BeatInterval * 3 / 2
	maxInstances = 4096 // of one service
	fetchTimeout = 20 * time.Second
)

// Targets returns every instance that this edge has not given up.
func (c *Catalog) Targets() (targets []*bus.Target) {
	for _, s := range c.Snapshot().Services {
		for i := range s.Instances {
			targets = append(targets, s.Instances[i].Target)
		}
	}
	return targets
}

func (c *Catalog) onBeat(ctx context.Context, from bus.Address, beat bus.Beat) {
	s := c.serviceNamed(from.Service)
	if s == nil {
		return
	}
	in := s.instances[from.Instance]
	if (in == nil || beat.YieldsName && in.beat.Problem != "") && !c.admit(s, beat) {
		if in != nil {
			c.remove(s, in, false)
		}
		return
	}
	if beat.Phase == bus.Left || beat.Phase == bus.Removed {
		if in != nil {
			s.noteDeparture(in, false)
			c.remove(s, in, beat.Settled)
		}
		if beat.Phase == bus.Removed || s.listed == nil {
			c.forget(s.name)
		}
		return
	}
	if in == nil {
		if len(s.instances) >= maxInstances {
			return
		}
		in = &instance{target: c.conn.NewTarget(from, beat.Control), changes: beat.Changes}
		s.instances[from.Instance], c.dirty[s], c.lastChange = in, true, c.now
	}
	in.target.OnBeat(&beat)
	beat.Clock, in.lastBeat, in.outdated = 0, c.now, false
	if beat != in.beat || in.quiet {
		in.beat, in.quiet, c.dirty[s] = beat, false, true
	}
	c.resolve(ctx, s, in)
}

// resolve gives an instance the manifest that its beat names, and only then
// passes on the list changes that it announces.
func (c *Catalog) resolve(ctx context.Context, s *service, in *instance) {
	if in.beat.Digest == "" {
		return
	}
	if in.version == nil || in.version.digest != in.beat.Digest {
		known := s.versionWith(in.beat.Digest)
		if known == nil {
			c.fetch(ctx, s, in)
			return
		}
		in.version, c.dirty[s] = known, true
	}
	for kind, count := range in.beat.Changes {
		if count != in.changes[kind] {
			c.version++
			in.changes[kind], s.announced[kind], c.dirty[s] = count, c.version, true
		}
	}
}

// fetch asks an instance for its manifest. One fetch for each service runs at a
// time, so a slow or huge manifest delays no other service.
func (c *Catalog) fetch(ctx context.Context, s *service, in *instance) {
	if s.fetching || in.outdated || c.now < in.retryAt {
		return
	}
	s.fetching = true
	c.fetching++
	target, digest := in.target, in.beat.Digest
	c.group.Go(func() {
		fetched, err := c.describe(ctx, target, digest)
		c.submit(func(ctx context.Context) {
			s.fetching, c.lastChange = false, c.now
			c.fetching--
			if err != nil {
				c.conn.Log.Debug("cannot fetch a manifest yet", "service", s.name, "cause", err)
				in.retryAt = c.now + tickInterval
			} else {
				in.version, c.dirty[s] = fetched, true
				in.outdated = in.beat.Digest == digest && fetched.digest != digest
			}
			for _, waiting := range s.instances {
				c.resolve(ctx, s, waiting)
			}
		})
	})
}

// describe fails only for what is worth another try. A manifest that is no good
// becomes a version with a problem, and is not fetched again.
func (c *Catalog) describe(ctx context.Context, from *bus.Target, digest string) (*version, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request := bus.Request{Caller: &bus.Caller{}, Message: protocol.NewRequest([]byte("1"), bus.MethodDescribe, nil), Lease: fetchTimeout}
	response, err := c.dispatcher.Call(ctx, from, request, bus.Discard{})
	if _, isBroken := errors.AsType[*protocol.Error](err); err != nil && !isBroken {
		return nil, err
	}
	if err == nil {
		err = response.Err()
	}
	v := &version{digest: digest}
	if err == nil {
		if actual := response.Text("digest"); actual != "" {
			v.digest = actual // The manifest may have changed since the beat.
		}
		v.manifest, err = ParseManifest(from.Service, response.Result)
	}
	log := c.conn.Log.With("service", from.Service)
	if err != nil {
		v.problem = "its manifest is unusable: " + err.Error()
		log.Error("ignoring a service's manifest", "cause", err)
	} else if skipped := v.manifest.Skipped; len(skipped) > 0 {
		log.Warn("left malformed entries out of a service's lists", "count", len(skipped), "first", skipped[0])
	}
	return v, nil
}

func (c *Catalog) expire(s *service) {
	for _, in := range s.instances {
		switch silence := c.now - in.lastBeat; {
		case silence >= bus.DeadAfter:
			c.conn.Log.Warn("an instance stopped beating", "service", s.name, "instance", in.target.Instance)
			s.noteDeparture(in, true)
			c.remove(s, in, false)
		case silence >= quietAfter && !in.quiet:
			in.quiet, c.dirty[s] = true, true
		}
	}
	if len(s.instances) == 0 && (s.listed == nil || c.now-s.emptySince >= keepListed && !s.listed.HasQueue()) {
		c.forget(s.name)
		c.edges.Announce(topicForget, []byte(s.name)) // Edges that started later would list it for longer.
	}
}

func (c *Catalog) remove(s *service, in *instance, settled bool) {
	delete(s.instances, in.target.Instance)
	s.emptySince, c.dirty[s] = c.now, true
	in.target.Lose(settled)
}
