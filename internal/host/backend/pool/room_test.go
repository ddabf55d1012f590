package pool

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/bus"
)

func TestWhoseConnectionMakesRoom(t *testing.T) {
	// Each letter is a user's connection, the longest idle first. A capital one is busy.
	for _, c := range []struct {
		table, user string
		want        int
	}{
		{"abcdefghij", "z", 0},
		{"abcdefghij", "j", 0},
		{"baaaaaaaaa", "a", 1},
		{"baaaaaaaaa", "z", 1},
		{"bAAAAAaaaa", "b", 6},
		{"bcdefAAAAA", "a", -1},
		{"bcdefAAAAA", "z", 0},
		{"bbbbbaaaaa", "a", 5},
		{"AB", "z", -1},
		{"a", "z", 0},
	} {
		tab := tableOf(Options{Isolation: bus.PerSession, MaxConns: len(c.table)})
		conns := map[int]*conn{}
		for i, letter := range strings.Split(c.table, "") {
			owner := bus.Audience{User: strings.ToLower(letter), Session: strconv.Itoa(i)}
			conns[i] = addOpen(t, tab, owner, time.Hour-time.Duration(i)*time.Minute)
			if letter != owner.User {
				conns[i].enterLocked(calling, owner)
			}
		}
		assert.Same(t, conns[c.want], tab.toEvictFor(c.user), "%+v", c)
	}
}
