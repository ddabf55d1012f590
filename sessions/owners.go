package sessions

import (
	"context"
	"math/rand/v2"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

// The bucket of owners has a key for each session that counts toward a cap. It is
// written when the session begins and again each hour of use, so the oldest key is the longest idle.
func ownerPrefix(user string) string { return protocol.Digest([]byte(user)) + "." }

// Cap makes a user's surplus sessions end, the longest idle first, and returns their ids.
// To refuse new ones would lock out, for days, the many clients that never end a session.
//
// Counting takes as long as the user has sessions, so it is done for a share of
// the calls, which lets a cap above 64 be passed by a few percent.
func (s *Store) Cap(ctx context.Context, user string, most int) (ended []string, err error) {
	if most > 64 && rand.IntN(most/32) != 0 {
		return nil, nil
	}
	prefix := ownerPrefix(user)
	keys, err := s.owners.OldestFirst(ctx, prefix+"*")
	if err != nil {
		return nil, err
	}
	for _, key := range keys[:max(0, len(keys)-most)] {
		id := strings.TrimPrefix(key, prefix)
		if err := s.End(ctx, id); err != nil {
			return ended, err
		}
		// A session that had idled out, or was never stored, has left its key behind.
		if _, err := s.owners.Put(ctx, key, nil); err != nil {
			return ended, err
		}
		ended = append(ended, id)
	}
	return ended, nil
}

// index writes a counted session's key or, with no value, removes it.
func (s *Store) index(ctx context.Context, session *Session, value []byte) (err error) {
	if session.Counted {
		_, err = s.owners.Put(ctx, ownerPrefix(session.User)+session.ID, value)
	}
	return err
}
