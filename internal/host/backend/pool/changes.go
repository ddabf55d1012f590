package pool

import (
	"time"

	"golang.org/x/time/rate"
)

// Some servers announce a change whenever they are listed, and each announcement makes Weft or a client list again.
// Nothing in such an echo tells it from a real change. So a notification is taken for one only if all of this holds:
// it comes during or just after a listing, no call has run since that began, the last listings were each followed by
// as many, and the lists have stayed the same. Any other notification is passed on, though perhaps after a wait.

const (
	echoWindow = 2 * time.Second
	// echoRounds is how many listings in a row must be followed by a notification before any is held back.
	echoRounds = 3
	// A server that changes all the time is listed changesPerSecond, after a burst.
	changesPerSecond, changeBurst = 1, 50
	// If the lists differ each time, as with a date in a description, the wait for the next grows.
	shortestEchoWait, longestEchoWait = 250 * time.Millisecond, time.Hour
)

// changePacer decides when one connection's list_changed takes effect. It is not safe for concurrent use.
type changePacer struct {
	pace *rate.Limiter
	// wait is for the echoes of the latest listing, if that differed from the one before.
	wait time.Duration

	// listings counts those under way, and listed is when the last has ended.
	listings int
	listed   time.Time
	// digests are those of the last lists, by class, and isSame says that the latest had not changed.
	digests map[string]string
	isSame  bool
	// wasCalled says that a call has run since the latest listing began.
	wasCalled bool
	// heard counts the notifications since then, heardBefore those of the listing before, and rounds the listings in a row that had any.
	heard, heardBefore, rounds int
}

func newChangePacer() changePacer {
	return changePacer{
		pace: rate.NewLimiter(changesPerSecond, changeBurst), digests: map[string]string{},
	}
}

func (p *changePacer) onCall() { p.wasCalled = true }

// onListing must be followed by onListed.
func (p *changePacer) onListing() {
	p.listings++
	if p.listings > 1 {
		return
	}
	p.rounds++
	if p.heard == 0 {
		p.rounds = 0
	}
	if p.rounds > echoRounds && p.heard <= p.heardBefore {
		p.wait = min(2*p.wait, longestEchoWait)
	} else {
		p.wait = shortestEchoWait
	}
	p.heard, p.heardBefore, p.wasCalled = 0, p.heard, false
}

// onListed takes the digest of the lists that a class of client got, or "" after a failure.
func (p *changePacer) onListed(class, digest string) {
	p.listings--
	p.listed = time.Now()
	if before, ok := p.digests[class]; ok {
		p.isSame = before == digest
	} else if len(p.digests) >= maxClasses {
		clear(p.digests)
	}
	p.digests[class] = digest
}

// onChanged returns how long a notification must wait, unless it is an echo. IsCalled says that a call is running.
func (p *changePacer) onChanged(isCalled bool) (wait time.Duration, isEcho bool) {
	followsListing := p.listings > 0 || time.Since(p.listed) < echoWindow
	if followsListing && !isCalled && !p.wasCalled {
		p.heard++
	} else {
		p.heard, p.rounds = 0, 0
	}
	switch {
	case p.rounds >= echoRounds && p.heard > p.heardBefore:
		return shortestEchoWait, false
	case p.rounds >= echoRounds && p.isSame:
		return 0, true
	case p.rounds >= echoRounds:
		return p.wait, false
	case p.pace.Allow():
		return 0, false
	default:
		return time.Second / changesPerSecond, false
	}
}
