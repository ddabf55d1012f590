package remote

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weft-mcp/weft/internal/recent"
)

// A balancer may keep a session on one replica by a cookie, so cookies go back. But one client may serve all users, and
// a cookie may also stand for a user. So one that is set during a user's call goes back only with that user's calls.
// Those of the handshake go with everyone's calls only in a session, which its users share anyway.

const (
	maxCookies, maxCookieSize = 50, 4096
	maxCookieUsers            = 4096
)

// cookies holds those of one client. It is safe for concurrent use.
type cookies struct {
	// owner is the user for whom the client was dialled, whose cookies are the client's own.
	owner      string
	hasSession func() bool

	mu     sync.Mutex
	own    *cookiejar.Jar
	byUser *simplelru.LRU[string, *cookiejar.Jar]
}

func newCookies(owner string, hasSession func() bool) *cookies {
	return &cookies{owner: owner, hasSession: hasSession, own: newJar(), byUser: recent.New[string, *cookiejar.Jar](maxCookieUsers)}
}

func newJar() *cookiejar.Jar {
	jar, _ := cookiejar.New(nil) // It never fails.
	return jar
}

// isOwn reports whether a user's cookies are the client's own. The user is "" for the client's own requests.
func (c *cookies) isOwn(user string) bool { return user == "" || user == c.owner }

// get returns the cookies for a user's request. The user's take the place of the client's own.
func (c *cookies) get(user string, address *url.URL) (found []*http.Cookie) {
	getsOwn := c.isOwn(user) || c.hasSession()
	c.mu.Lock()
	defer c.mu.Unlock()
	if getsOwn {
		found = c.own.Cookies(address)
	}
	if jar, ok := c.byUser.Get(user); ok {
		users := jar.Cookies(address)
		found = append(slices.DeleteFunc(found, func(own *http.Cookie) bool { return hasCookie(users, own.Name) }), users...)
	}
	return found
}

func (c *cookies) set(user string, address *url.URL, received []*http.Cookie) {
	if len(received) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	jar := c.own
	if !c.isOwn(user) {
		if !c.byUser.Contains(user) {
			c.byUser.Add(user, newJar())
		}
		jar, _ = c.byUser.Get(user)
	}
	for _, cookie := range received {
		// Only the server's own origin gets here. With one path and no domain, the jar shows all that it holds.
		cookie.Path, cookie.Domain, cookie.Secure = "/", "", false
		held := jar.Cookies(address)
		if len(cookie.Name)+len(cookie.Value) <= maxCookieSize && (len(held) < maxCookies || hasCookie(held, cookie.Name)) {
			jar.SetCookies(address, []*http.Cookie{cookie})
		}
	}
}

func hasCookie(cookies []*http.Cookie, name string) bool {
	return slices.ContainsFunc(cookies, func(cookie *http.Cookie) bool { return cookie.Name == name })
}
