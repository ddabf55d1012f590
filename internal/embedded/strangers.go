package embedded

import (
	"context"
	"math"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/weft-mcp/weft/internal/pause"
)

const (
	strangerInterval = 250 * time.Millisecond
	// strangerGrace is how long a client has to log in while strangers are too many.
	strangerGrace = time.Second
	maxStrangers  = 8192
)

// DropStrangers keeps connections that never log in from filling the port, until ctx ends. nats-server gives each
// loginSeconds, refuses every new one at its limit, and lets nobody else accept for it. So this looks from outside.
func (s *Server) DropStrangers(ctx context.Context) {
	state, err := s.nats.Varz(nil)
	if err != nil { // Varz has no way to fail without options.
		return
	}
	// A list of all connections is costly, so none is made until there are more than when all was well.
	calm := 0
	for pause.For(ctx, strangerInterval) {
		open := s.nats.NumClients()
		if open <= max(calm, min(maxStrangers, state.MaxConn/2)) {
			calm = open
			continue
		}
		strangers := s.strangers()
		// They may have half of the room that the others leave.
		allowed := min(maxStrangers, max(0, state.MaxConn-open+len(strangers))/2)
		if len(strangers) <= allowed {
			calm = open
			continue
		}
		for _, stranger := range strangers[:len(strangers)-allowed] {
			if time.Since(stranger.Start) >= strangerGrace {
				_ = s.nats.DisconnectClientByID(stranger.Cid) // It fails for one that has left already.
			}
		}
	}
}

// strangers returns the connections that have not said who they are, oldest first.
func (s *Server) strangers() (found []*server.ConnInfo) {
	list, err := s.nats.Connz(&server.ConnzOptions{Username: true, Limit: math.MaxInt32})
	if err != nil { // Connz fails only for options that make no sense.
		return nil
	}
	for _, conn := range list.Conns {
		if conn.AuthorizedUser+conn.Lang+conn.Name+conn.MQTTClient == "" && conn.NumSubs == 0 && conn.InMsgs == 0 {
			found = append(found, conn)
		}
	}
	return found
}
