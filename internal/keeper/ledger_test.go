package keeper

import (
	"bytes"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var epoch = time.Unix(1_800_000_000, 0)

// at returns a record whose revision is also the second of its writing.
func at(key, revision uint64, ttl uint32) entry {
	return entry{key: key, revision: revision, written: epoch.Add(time.Duration(revision) * time.Second).UnixNano(), ttl: ttl}
}

func encoded(t testing.TB, entries ...entry) []byte {
	data, err := encodeLedger(jetstream.StreamConfig{Name: "KV_weft_tasks", Description: "<&>"}, entries)
	require.NoError(t, err)
	return data
}

func TestCompare(t *testing.T) {
	a1, b2, a3, tombstone := at(1, 1, 0), at(2, 2, 0), at(1, 3, 0), at(1, 3, 60)
	afterLag, reused := at(2, 4, 0), at(3, 2, 0)
	afterLag.unseen, reused.written = 1, at(0, 50, 0).written
	for name, test := range map[string]struct {
		listed, present []entry
		last            uint64
		maxAge          time.Duration
		lost            int
		revived         []uint64
	}{
		"the same":                       {listed: []entry{a1, b2, a3}, present: []entry{b2, a3}, last: 3},
		"the ledger is behind":           {listed: []entry{a1}, present: []entry{b2, a3}, last: 3},
		"expired":                        {listed: []entry{a1, b2, tombstone}, present: []entry{b2}, last: 3},
		"too old":                        {listed: []entry{a1, b2}, last: 2, maxAge: time.Minute},
		"deleted after the ledger's end": {listed: []entry{a1, b2}, present: []entry{b2}, last: 3},
		"deleted while it lagged":        {listed: []entry{a1, b2, afterLag}, present: []entry{afterLag}, last: 4},
		"lost in the middle":             {listed: []entry{a1, b2, a3}, present: []entry{a3}, last: 3, lost: 1},
		"lost although it is behind":     {listed: []entry{a1, b2}, present: []entry{a3}, last: 3, lost: 1},
		"all lost":                       {listed: []entry{a1, b2, a3}, lost: 2},
		"an older version is back":       {listed: []entry{a1, b2, a3}, present: []entry{a1, b2}, last: 2, lost: 1, revived: []uint64{1}},
		"back after its tombstone":       {listed: []entry{a1, b2, tombstone}, present: []entry{a1, b2}, last: 3, revived: []uint64{1}},
		"back after a new ledger":        {listed: []entry{b2}, present: []entry{a1, b2}, last: 2, revived: []uint64{1}},
		"a revision is used again":       {listed: []entry{a1, b2}, present: []entry{a1, reused}, last: 2, lost: 1},
	} {
		found := parseLedger(encoded(t, test.listed...)).compare(test.present, test.last, test.maxAge, epoch.Add(time.Hour))
		assert.Equal(t, test.lost, found.lost, name)
		assert.Equal(t, test.revived, slices.Sorted(maps.Keys(found.revived)), name)
		assert.False(t, found.isCut, name)
	}
}

func TestLedgerThatLostItsEndAccusesNoWholeStream(t *testing.T) {
	entries := []entry{at(1, 1, 0), at(2, 2, 0), at(1, 3, 0)}
	data := encoded(t, entries...)
	for size := len(data) - len(entries)*entrySize; size < len(data); size++ {
		for _, rest := range [][]byte{nil, make([]byte, len(data)-size)} {
			l := parseLedger(slices.Concat(data[:size], rest))
			require.False(t, l.isDamaged)
			require.Equal(t, "KV_weft_tasks", l.config.Name)
			assert.Equal(t, finding{revived: map[uint64]bool{}}, l.compare(entries[1:], 3, 0, epoch))
			assert.True(t, l.compare(entries[:2], 2, 0, epoch).isCut)
		}
	}
}

func TestLedgerOfANewerWeftIsLeftOut(t *testing.T) {
	assert.Nil(t, parseLedger(bytes.Replace(encoded(t, at(1, 1, 0)), []byte(`"v":1`), []byte(`"v":2`), 1)))
}

func FuzzParseLedger(f *testing.F) {
	f.Add(encoded(f, at(1, 1, 0), at(2, 2, 60)))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, data []byte) {
		if l := parseLedger(data); l != nil {
			assert.True(t, l.config != nil || l.isDamaged)
			assert.LessOrEqual(t, l.compare(nil, 0, 0, epoch).lost, len(data)/entrySize)
		}
	})
}
