// Package loopback tells addresses that only this machine can reach from others.
package loopback

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Host reports whether a host name or IP address, without a port, is on loopback.
func Host(host string) bool {
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return ip.IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}

var proxyHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip", "Via"}

// Request reports whether a request began on this machine. One that a proxy passes on may not have.
// The Host counts too, since a web page can point a name of its own at loopback.
func Request(r *http.Request) bool {
	_, isUnix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	isProxied := slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header[name] != nil })
	return (isUnix || hostPort(r.RemoteAddr)) && hostPort(r.Host) && !isProxied
}

func hostPort(address string) bool { return Host((&url.URL{Host: address}).Hostname()) }
