package pool

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

var (
	nobody     = bus.Audience{}
	ada        = bus.Audience{User: "ada"}
	adaSession = bus.Audience{User: "ada", Session: "1"}
)

func callerOf(audience bus.Audience, era protocol.Era, capabilities string) *bus.Caller {
	return &bus.Caller{Audience: audience, Client: protocol.Client{
		Revision: era.Newest(), Capabilities: protocol.Object(capabilities), Info: protocol.Object(`{"name":"editor"}`),
	}}
}

func TestWhoSharesAConnection(t *testing.T) {
	const legacy, modern = protocol.Legacy, protocol.Modern
	first := callerOf(adaSession, legacy, `{"elicitation":{},"sampling":{}}`)
	others := map[string]*bus.Caller{
		"respelled":    callerOf(adaSession, legacy, `{ "sampling":{}, "elicitation":{"form":{}} }`),
		"session":      callerOf(bus.Audience{User: "ada", Session: "2"}, legacy, string(first.Capabilities)),
		"user":         callerOf(bus.Audience{User: "bob", Session: "3"}, legacy, string(first.Capabilities)),
		"capabilities": callerOf(adaSession, legacy, `{}`),
		"era":          callerOf(adaSession, modern, string(first.Capabilities)),
	}
	for m, want := range map[mode][]string{
		{isolation: bus.Shared}:                  {"respelled", "session", "user", "capabilities"},
		{isolation: bus.Shared, listsVary: true}: {"respelled", "session", "user"},
		{isolation: bus.PerUser}:                 {"respelled", "session"},
		{isolation: bus.PerSession}:              {"respelled"},
	} {
		s := newSharing(&Options{})
		s.mode = m
		var sharers []string
		for name, other := range others {
			if s.keyFor(other, other.Era()) == s.keyFor(first, legacy) {
				sharers = append(sharers, name)
			}
		}
		assert.ElementsMatch(t, want, sharers, "%+v", m)
		assert.Equal(t, s.keyFor(first, modern), s.keyFor(others["capabilities"], modern), "a modern request declares its own")
	}
}

func TestIntroduction(t *testing.T) {
	const own, all = `{"sampling":{}}`, `{"elicitation":{"form":{},"url":{}},"sampling":{"tools":{}},` +
		`"extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html;profile=mcp-app"]}}}`
	weft := version.Implementation.Text("name")
	for _, c := range []struct {
		isolation          bus.Isolation
		era                protocol.Era
		name, capabilities string
	}{
		{bus.Shared, protocol.Legacy, weft, all},
		{bus.PerUser, protocol.Legacy, weft, own},
		{bus.PerSession, protocol.Legacy, "editor", own},
		{bus.PerSession, protocol.Modern, weft, all},
	} {
		client := newSharing(&Options{Isolation: c.isolation}).introduction(callerOf(adaSession, protocol.Legacy, own), c.era)
		assert.Equal(t, c.era, client.Era())
		assert.Equal(t, c.name, client.Info.Text("name"), "%+v", c)
		assert.JSONEq(t, c.capabilities, string(client.Capabilities), "%+v", c)
	}
}

func TestChooseIsolation(t *testing.T) {
	for _, c := range []struct {
		options  Options
		sessions bool
		want     bus.Isolation
	}{
		{Options{Isolation: Auto}, true, bus.PerSession},
		{Options{Isolation: Auto}, false, bus.Shared},
		{Options{Isolation: Auto, PerCaller: true}, true, bus.PerSession},
		{Options{Isolation: Auto, PerCaller: true}, false, bus.PerUser},
		{Options{Isolation: bus.Shared}, true, bus.Shared},
	} {
		assert.Equal(t, c.want, chooseIsolation(&c.options, c.sessions), "%+v", c)
	}
}

// addOpen adds a connection that has been unused for that long.
func addOpen(t *testing.T, to *table, owner bus.Audience, unused time.Duration) *conn {
	c := newConn(t.Context(), key{owner: owner}, owner.User)
	c.startedBy, c.lastUsed = owner.User, time.Now().Add(-unused)
	close(c.ready)
	to.add(c)
	return c
}

func tableOf(options Options) *table { return newTable(&options, newSharing(&options)) }

func TestWhichConnectionsStop(t *testing.T) {
	tab := tableOf(Options{Isolation: bus.PerUser, IdleTimeout: time.Minute})
	addOpen(t, tab, bus.Audience{User: "busy"}, 4*time.Hour).enterLocked(calling, nobody)
	assert.Nil(t, tab.toEvictFor("new"))

	watched := addOpen(t, tab, bus.Audience{User: "watched"}, 3*time.Hour)
	watched.enterLocked(watching, nobody)
	idle, recent := addOpen(t, tab, ada, time.Hour), addOpen(t, tab, bus.Audience{User: "recent"}, time.Second)
	assert.Same(t, watched, tab.toEvictFor("new"), "a watch does not keep another user out")
	assert.Equal(t, []*conn{idle}, tab.idleFor(tab.options.IdleTimeout, time.Now()), "but it does outlast the idle timeout")
	assert.Same(t, recent, tab.lastUsed())
}

func TestWhatBecomesOfThePoolsOwnConnection(t *testing.T) {
	for name, c := range map[string]struct {
		options                     Options
		caller                      bus.Audience
		expires, isDisplaced, taken bool
	}{
		"shared":              {Options{Isolation: bus.Shared}, nobody, false, false, true},
		"for each user":       {Options{Isolation: bus.PerUser}, ada, true, true, true},
		"for each session":    {Options{Isolation: bus.PerSession}, adaSession, true, true, false},
		"remote":              {Options{Isolation: bus.PerUser, Remote: true}, ada, false, false, false},
		"started for a user":  {Options{Isolation: bus.PerUser, PerCaller: true}, ada, true, true, false},
		"with a user's files": {Options{Isolation: bus.PerUser, OwnFiles: true}, ada, true, true, false},
		"the same user":       {Options{Isolation: bus.PerUser, PerCaller: true}, bus.Audience{User: bus.Anonymous}, true, true, true},
	} {
		tab, k := tableOf(c.options), key{owner: c.caller}
		own := addOpen(t, tab, nobody, time.Hour)
		assert.Equal(t, c.expires, tab.idleFor(tab.options.IdleTimeout, time.Now()) != nil, name)
		assert.Equal(t, c.isDisplaced, tab.displacedBy(k) != nil, name)
		assert.Equal(t, c.taken, tab.takeSpare(k) == own, name)
		assert.Equal(t, c.taken, tab.byKey[k] == own, name)
		assert.Len(t, tab.byKey, 1, name)
	}
}

func TestWhichProcessesMustEndFirst(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		want    []string
	}{
		"the owner's": {Options{MaxConns: 4}, []string{"ada"}},
		"all":         {Options{MaxConns: 1}, []string{"ada", "bob"}},
		"no session":  {Options{MaxConns: 1, Remote: true}, nil},
	} {
		tab := tableOf(c.options)
		for _, user := range []string{"ada", "bob"} {
			ending := addOpen(t, tab, bus.Audience{User: user}, 0)
			tab.remove(ending)
			ending.stop()
		}
		var users []string
		for _, ending := range tab.predecessors(key{owner: ada}) {
			users = append(users, ending.user)
		}
		assert.ElementsMatch(t, c.want, users, name)
	}
}

func TestBackoffs(t *testing.T) {
	broken := failure{cause: errors.New("broken")}
	for name, c := range map[string]struct {
		options Options
		failure failure
		times   int
		why     purpose
		want    time.Duration // or -1 for a refusal
	}{
		"first":                 {Options{}, broken, 1, calling, shortestBackoff},
		"doubles":               {Options{}, broken, 5, calling, 16 * shortestBackoff},
		"too long to wait":      {Options{}, broken, 6, calling, -1},
		"remote":                {Options{Remote: true}, broken, 20, calling, longestCheapBackoff},
		"unreachable":           {Options{}, failure{cause: fmt.Errorf("x: %w", host.ErrNotStarted)}, 20, calling, longestCheapBackoff},
		"after a stable run":    {Options{}, failure{errors.New("ended"), true, time.Minute}, 20, calling, shortestBackoff},
		"one user's list":       {Options{PerCaller: true}, broken, 1, listing, -1},
		"one user's that opens": {Options{PerCaller: true}, failure{errors.New("ended"), true, 0}, 1, listing, shortestBackoff},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBackoffs(&c.options)
			for i := range c.times {
				isNewCause := b.record(ada, c.failure)
				assert.Equal(t, i == 0 || c.failure.lasted > stableAfter, isNewCause, name)
			}
			until, err := b.notBefore(ada, c.why)
			if c.want < 0 {
				assert.Equal(t, startError{c.failure.cause}, err, name)
			} else {
				assert.Equal(t, c.want, time.Until(until), name)
			}
			until, err = b.notBefore(bus.Audience{User: "bob"}, c.why)
			require.NoError(t, err)
			assert.Zero(t, until, "another user does not wait")
		})
	}
}

func TestWhatAHandshakeShowsOfTheEras(t *testing.T) {
	const legacy, modern = protocol.Legacy, protocol.Modern
	both := fmt.Sprintf(`{"supportedVersions":[%q,%q]}`, modern.Newest(), legacy.Newest())
	onlyModern := fmt.Sprintf(`{"supportedVersions":[%q]}`, modern.Newest())
	for name, c := range map[string]struct {
		wanted, got              protocol.Era
		hello                    string
		lacksLegacy, lacksModern bool
		discoverWait             time.Duration
	}{
		"both":               {modern, modern, both, false, false, 0},
		"names only modern":  {modern, modern, onlyModern, true, false, 0},
		"refuses initialize": {legacy, modern, both, true, false, 0},
		"refuses discover":   {modern, legacy, `{}`, false, true, localDiscoverWait},
		"was not asked":      {legacy, legacy, `{}`, false, false, localDiscoverWait},
	} {
		e := newEras(&Options{})
		e.learn(c.wanted, c.got, protocol.Object(c.hello))
		assert.Equal(t, c.lacksLegacy, e.lacks[legacy], name)
		assert.Equal(t, c.lacksModern, e.lacks[modern], name)
		assert.Equal(t, c.discoverWait, e.discoverWait(modern), name)
	}
}

type recordedEvents struct {
	host.NoEvents
	changes, notifications int
}

func (e *recordedEvents) Changed(...protocol.Kind)               { e.changes++ }
func (e *recordedEvents) Notify(bus.Audience, *protocol.Message) { e.notifications++ }

func TestWhoHearsOfAChangedList(t *testing.T) {
	tools := []protocol.Kind{protocol.Tools}
	for name, c := range map[string]struct {
		owner        bus.Audience
		wasCalled    bool
		kinds        []protocol.Kind
		want         recordedEvents // by the connection's end
		keepsInitial bool
	}{
		"the pool's own":   {nobody, false, tools, recordedEvents{changes: 1}, false},
		"unprompted":       {ada, false, tools, recordedEvents{notifications: 1}, false},
		"after a call":     {ada, true, tools, recordedEvents{notifications: 1 + len(announcedKinds)}, true},
		"may have changed": {ada, true, nil, recordedEvents{}, true},
	} {
		var events recordedEvents
		var lists connLists
		cache := newListCache(false)
		cache.events = &events
		read := reading{offer: bus.Offer{}, isInitial: true}
		require.True(t, cache.storeConnOffer(&lists, read))

		cache.onConnChanged(&lists, c.owner, c.wasCalled, c.kinds...)
		assert.False(t, cache.storeConnOffer(&lists, read), "it was read before the change")
		offer, _ := cache.connOffer(&lists, read.class)
		assert.Nil(t, offer, name)
		assert.Equal(t, c.keepsInitial, cache.initialOffer(read.era, read.class) != nil, name)
		cache.onConnEnding(&lists, c.owner)
		assert.Equal(t, c.want, events, name)
	}
}

func TestManifestThatWasReadBeforeAChangeIsNotKept(t *testing.T) {
	cache := newListCache(false)
	_, before := cache.commonManifest()
	cache.drop(nil)
	cache.storeCommonManifest(&bus.Manifest{}, before)
	manifest, current := cache.commonManifest()
	assert.Nil(t, manifest)
	cache.storeCommonManifest(&bus.Manifest{}, current)
	manifest, _ = cache.commonManifest()
	assert.NotNil(t, manifest)
}
