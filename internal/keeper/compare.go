package keeper

import "time"

// finding is how a stream differs from its ledger.
type finding struct {
	// lost counts the records that should be there and are not. isCut says that the stream has lost its end, which the ledger does not list.
	lost  int
	isCut bool
	// revived has the revisions of the records that had been replaced or deleted, and are back.
	revived map[uint64]bool
}

// compare takes the entries of all that a stream has now, in order, up to its last revision.
func (l *ledger) compare(present []entry, last uint64, maxAge time.Duration, now time.Time) finding {
	found := finding{isCut: l.end.revision < l.newest && last < l.newest, revived: map[uint64]bool{}}
	// A record that the ledger has missed, and that is gone, may have been the deletion of a key.
	excused := l.unseen + last - min(last, l.end.revision)
	current := make(map[uint64]entry, len(present))
	for _, e := range present {
		current[e.key] = e
		if e.revision > l.end.revision {
			excused--
		}
		// A stream that has lost its end uses those revisions again, so the times must agree too.
		if e.key == 0 || e.revision > l.end.revision || e.written > l.end.written {
			continue
		}
		if listed, ok := l.latest[e.key]; listed.revision > e.revision || !ok && l.unseen == 0 {
			found.revived[e.revision] = true
		}
	}
	for key, listed := range l.latest {
		if e := current[key]; e.revision < listed.revision && e.written < listed.written && !listed.hasExpired(now, maxAge) {
			found.lost++
		}
	}
	if uint64(found.lost) <= excused {
		found.lost = 0
	}
	return found
}
