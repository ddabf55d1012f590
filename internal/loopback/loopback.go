// Package loopback tells addresses that only this machine can reach from others.
package loopback

import (
	"net/netip"
	"strings"
)

// Host reports whether a host name or IP address, without a port, is on loopback.
func Host(host string) bool {
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return ip.IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}
