package web

import "net/http"

const (
	maxStreams = 250
	// streamWindow is how much of a body an HTTP/2 client may send before the edge reads it. That is 5 MB/s at a round trip of 50 ms.
	streamWindow = 256 << 10
)

// newHTTP2Config gives a connection the windows of all its streams. With less, bodies that wait for room
// would stall the others on that connection, also those that hold the room, and through a proxy those of other users.
// net/http takes a window of this size, although its documentation stops at 4 MiB.
func newHTTP2Config() *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams:          maxStreams,
		MaxReceiveBufferPerStream:     streamWindow,
		MaxReceiveBufferPerConnection: maxStreams * streamWindow,
		MaxReadFrameSize:              16 << 10, // The server makes room for a frame before it arrives.
	}
}

// windowOf returns how much of a request's body may be in memory while nobody reads it.
func windowOf(r *http.Request) int {
	switch {
	case r.ProtoMajor < 2:
		return 0
	case r.ContentLength < 0:
		return streamWindow
	}
	return int(min(r.ContentLength, streamWindow))
}
