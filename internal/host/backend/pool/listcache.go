package pool

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

// remoteListLifetime bounds how long the lists of a remote server that announces no changes are kept.
const remoteListLifetime = time.Minute

// announcedKinds are the lists that have a list_changed of their own.
var announcedKinds = []protocol.Kind{protocol.Tools, protocol.Prompts, protocol.Resources}

// listCache keeps what a server has listed, and announces when that is out of date.
//
// Lists can change while they are being read. So a lookup returns a version,
// and what was read is stored only if that version is still the current one.
type listCache struct {
	expires bool
	events  host.Events // set by Pool.Run

	mu sync.Mutex
	// common is an isolated server's manifest for everyone, or nil.
	common        *bus.Manifest
	commonVersion int
	// initial holds what a connection lists before its first call, under a key with no owner.
	initial *simplelru.LRU[key, cachedOffer]
	// lastFailure says what the latest listing could not read, or is empty.
	lastFailure string
}

// connLists is the cache's state for one connection.
type connLists struct {
	byClass map[string]cachedOffer
	version int
	// diverged says that the owner was shown lists that a new connection may not have.
	diverged bool
}

type cachedOffer struct {
	offer bus.Offer
	read  time.Time
}

func newListCache(expires bool) *listCache {
	return &listCache{expires: expires, initial: recent.New[key, cachedOffer](maxClasses)}
}

// current returns nil for an offer that is missing or has expired.
func (lc *listCache) current(cached cachedOffer) bus.Offer {
	if lc.expires && time.Since(cached.read) >= remoteListLifetime {
		return nil
	}
	return cached.offer
}

// setFailure takes what a listing could not read, or nil, and reports whether that is news.
func (lc *listCache) setFailure(err error) (isNew bool) {
	text := ""
	if err != nil {
		text = err.Error()
	}
	lc.mu.Lock()
	defer lc.mu.Unlock()
	isNew, lc.lastFailure = text != lc.lastFailure, text
	return isNew
}

func (lc *listCache) failure() string {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	return lc.lastFailure
}

func (lc *listCache) commonManifest() (manifest *bus.Manifest, version int) {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	return lc.common, lc.commonVersion
}

func (lc *listCache) storeCommonManifest(manifest *bus.Manifest, version int) {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	if version == lc.commonVersion {
		lc.common = manifest
	}
}

// initialOffer returns what a new connection would list for such a client, or nil.
func (lc *listCache) initialOffer(era protocol.Era, class string) bus.Offer {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	cached, _ := lc.initial.Get(key{era: era, class: class})
	return lc.current(cached)
}

// connOffer returns what a connection has listed for such a client, or nil.
func (lc *listCache) connOffer(lists *connLists, class string) (offer bus.Offer, version int) {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	return lc.current(lists.byClass[class]), lists.version
}

// reading is an offer that a connection has just listed.
type reading struct {
	offer bus.Offer
	era   protocol.Era
	class string
	// version is what connOffer returned before.
	version int
	// isInitial says that any new connection would list the same.
	isInitial bool
}

// storeConnOffer reports whether the reading is still current, and keeps it if so.
func (lc *listCache) storeConnOffer(lists *connLists, r reading) bool {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	if r.version != lists.version {
		return false
	}
	if lists.byClass == nil || len(lists.byClass) >= maxClasses {
		lists.byClass = map[string]cachedOffer{}
	}
	cached := cachedOffer{r.offer, time.Now()}
	lists.byClass[r.class] = cached
	if r.isInitial {
		lc.initial.Add(key{era: r.era, class: r.class}, cached)
	}
	return true
}

// isKeptSince reports whether a connection's offer for such a client is still the one that it had at that time.
func (lc *listCache) isKeptSince(lists *connLists, class string, since time.Time) bool {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	cached := lists.byClass[class]
	return lc.current(cached) != nil && !cached.read.After(since)
}

// onCompleted follows the storing of an offer in place of one with lists that had failed.
func (lc *listCache) onCompleted(owner bus.Audience) {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	lc.lastFailure = ""
	if owner.User == "" {
		lc.dropCommonLocked()
		lc.events.Changed(protocol.Prompts, protocol.Resources)
	} else {
		lc.initial.Purge()
		lc.announce(owner, protocol.Prompts, protocol.Resources)
	}
}

// onConnChanged drops a connection's lists, and tells its owner or, if it has none, the host.
// With no kinds, the lists only may have changed.
func (lc *listCache) onConnChanged(lists *connLists, owner bus.Audience, wasCalled bool, kinds ...protocol.Kind) {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	wasListed := len(lists.byClass) > 0
	lists.version++
	lists.byClass = nil
	switch {
	case owner.User == "":
		lc.dropCommonLocked()
		lc.events.Changed(kinds...)
	case len(kinds) == 0:
	case wasCalled:
		lists.diverged = true
		lc.announce(owner, kinds...)
	default:
		if wasListed {
			lc.initial.Purge() // No call has caused this, so every new connection will do the same.
		}
		lc.announce(owner, kinds...)
	}
}

// onConnEnding tells an owner whose calls had changed the lists that those go back to the initial ones.
func (lc *listCache) onConnEnding(lists *connLists, owner bus.Audience) {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	if lists.diverged {
		lc.announce(owner, announcedKinds...)
	}
}

func (lc *listCache) announce(audience bus.Audience, kinds ...protocol.Kind) {
	for _, kind := range kinds {
		lc.events.Notify(audience, protocol.NewRequest(nil, protocol.Lists[kind].Changed, nil))
	}
}

// invalidate drops the lists for everyone, and has the host ask for them again.
func (lc *listCache) invalidate() {
	lc.drop(nil)
	lc.events.Changed()
}

// drop forgets the lists for everyone, and those of the connections. It tells nobody.
func (lc *listCache) drop(conns []*conn) {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	for _, c := range conns {
		c.lists.byClass = nil
	}
	lc.dropCommonLocked()
}

func (lc *listCache) dropCommonLocked() {
	lc.initial.Purge()
	lc.common = nil
	lc.commonVersion++
}
