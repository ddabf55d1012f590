package web

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/internal/loopback"
	"github.com/weft-mcp/weft/protocol"
)

// guard keeps web pages from calling the edge, directly or by DNS rebinding.
type guard struct {
	hosts, origins []string
}

func newGuard(hosts, origins []string) (*guard, error) {
	g := &guard{}
	for _, host := range hosts {
		if host = strings.TrimSpace(host); strings.Contains(host, "/") {
			return nil, fmt.Errorf("the allowed host %q must be a name such as mcp.example.com", host)
		}
		g.hosts = append(g.hosts, hostname(host))
	}
	for _, origin := range origins {
		origin = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/"))
		if parsed, err := url.Parse(origin); origin != "*" && (err != nil || parsed.Host == "" || parsed.Path != "") {
			return nil, fmt.Errorf("the allowed origin %q must look like https://app.example.com", origin)
		}
		g.origins = append(g.origins, origin)
	}
	return g, nil
}

func hostname(hostPort string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: hostPort}).Hostname(), "."))
}

// allowsHost accepts any IP address, since rebinding needs a name.
func (g *guard) allowsHost(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil || loopback.Host(host) {
		return true
	}
	return slices.ContainsFunc(g.hosts, func(allowed string) bool {
		suffix, isWildcard := strings.CutPrefix(allowed, "*")
		return host == allowed || isWildcard && strings.HasSuffix(host, suffix)
	})
}

// admit answers a preflight, or a request that must not go on, and then returns false.
func (g *guard) admit(w http.ResponseWriter, r *http.Request) bool {
	host := hostname(r.Host)
	if !g.allowsHost(host) {
		refuse(w, http.StatusForbidden, nil, protocol.Errorf(protocol.CodeInvalidRequest, "the Host %.200q is not allowed; add it to --allowed-hosts", host))
		return false
	}
	origin := strings.ToLower(r.Header.Get("Origin"))
	if origin == "" {
		return true
	}
	if slices.Contains(g.origins, origin) || slices.Contains(g.origins, "*") {
		return allowCORS(w, r)
	}
	if page, err := url.Parse(origin); err == nil && (strings.EqualFold(page.Host, r.Host) || loopback.Host(host) && loopback.Host(page.Hostname())) {
		return true
	}
	refuse(w, http.StatusForbidden, nil, protocol.Errorf(protocol.CodeInvalidRequest, "the Origin %.200q is not allowed; add it to --allowed-origins", origin))
	return false
}

func allowCORS(w http.ResponseWriter, r *http.Request) bool {
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	header.Set("Access-Control-Expose-Headers", protocol.HeaderSession+", WWW-Authenticate, Retry-After")
	header.Set("Vary", "Origin")
	if r.Method != http.MethodOptions {
		return true
	}
	header.Set("Access-Control-Allow-Methods", allowedMethods)
	// Tools choose the names of Mcp-Param headers, so no fixed list would do.
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
	return false
}
