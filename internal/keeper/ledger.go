package keeper

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/encoding/json"
)

// A ledger is a file that lists the records of one stream, without their values:
//
//	an entry with the newest revision, rewritten in place
//	a line of JSON, with the format and the stream's configuration
//	an entry for each record that the stream had when the file was made, and for each since
//
// Only its beginning is synced. A ledger that is behind its stream accuses it of nothing.
const (
	formatVersion = 1
	entrySize     = 36
)

// entry stands for one record.
type entry struct {
	// key is a hash of the record's subject, or 0 for an entry that only says how far the ledger goes.
	key      uint64
	revision uint64
	written  int64  // Unix nanoseconds
	ttl      uint32 // seconds, or 0 if the record has none of its own
	// unseen counts the records just before this one that may have come and expired unnoticed.
	unseen uint32
}

func (e entry) appendTo(data []byte) []byte {
	start, order := len(data), binary.LittleEndian
	data = order.AppendUint64(order.AppendUint64(order.AppendUint64(data, e.key), e.revision), uint64(e.written))
	data = order.AppendUint32(order.AppendUint32(data, e.ttl), e.unseen)
	return order.AppendUint32(data, crc32.ChecksumIEEE(data[start:]))
}

func parseEntry(data []byte) (e entry, ok bool) {
	order := binary.LittleEndian
	if len(data) < entrySize || order.Uint32(data[32:]) != crc32.ChecksumIEEE(data[:32]) {
		return e, false
	}
	return entry{order.Uint64(data), order.Uint64(data[8:]), int64(order.Uint64(data[16:])), order.Uint32(data[24:]), order.Uint32(data[28:])}, true
}

// hasExpired allows a second for the rounding of times.
func (e entry) hasExpired(now time.Time, maxAge time.Duration) bool {
	age := now.Sub(time.Unix(0, e.written)) + time.Second
	return e.ttl > 0 && age >= time.Duration(e.ttl)*time.Second || maxAge > 0 && age >= maxAge
}

type ledgerHead struct {
	Format int             `json:"v"`
	Config json.RawMessage `json:"config"`
	Sum    uint32          `json:"sum"` // of Config
}

// ledger is what a file says.
type ledger struct {
	config *jetstream.StreamConfig // nil if it is damaged
	// latest has the newest entry of each key, up to the revision and time in end.
	latest map[uint64]entry
	end    entry
	unseen uint64
	// newest is beyond end if the file has lost its last entries.
	newest uint64
	// isDamaged is for faults that no crash leaves.
	isDamaged bool
}

// parseLedger returns nil for a ledger from a newer Weft.
func parseLedger(data []byte) *ledger {
	first, hasFirst := parseEntry(data)
	l := &ledger{latest: map[uint64]entry{}, newest: first.revision, isDamaged: !hasFirst}
	line, entries, _ := bytes.Cut(data[min(entrySize, len(data)):], []byte("\n"))
	var head ledgerHead
	err := json.Unmarshal(line, &head)
	if err == nil && head.Format > formatVersion {
		return nil
	}
	if err != nil || head.Sum != crc32.ChecksumIEEE(head.Config) || json.Unmarshal(head.Config, &l.config) != nil {
		l.config, l.isDamaged = nil, true
	}
	hasEnded := false
	for chunk := range slices.Chunk(entries, entrySize) {
		switch e, ok := parseEntry(chunk); {
		case !ok:
			hasEnded = true
		case hasEnded:
			l.isDamaged = true
		default:
			l.latest[e.key] = e
			l.end = entry{revision: e.revision, written: max(e.written, l.end.written)}
			l.unseen += uint64(e.unseen)
		}
	}
	delete(l.latest, 0)
	return l
}

func encodeLedger(config jetstream.StreamConfig, entries []entry) ([]byte, error) {
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	line, err := json.Marshal(ledgerHead{formatVersion, encoded, crc32.ChecksumIEEE(encoded)})
	data := slices.Concat(entry{revision: entries[len(entries)-1].revision}.appendTo(nil), line, []byte("\n"))
	for _, e := range entries {
		data = e.appendTo(data)
	}
	return data, err
}

// ledgerFile is a ledger that is open for more entries.
type ledgerFile struct {
	*os.File
	pending []byte
	newest  uint64
}

// createLedger replaces the ledger at a path in one step. There must be at least one entry.
func createLedger(path string, config jetstream.StreamConfig, entries []entry) (*ledgerFile, error) {
	data, err := encodeLedger(config, entries)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	draft := path + ".tmp"
	defer func() { _ = os.Remove(draft) }()
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return nil, err
	}
	if err := syncFile(draft); err != nil {
		return nil, err
	}
	if err := os.Rename(draft, path); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(int64(len(data)), 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &ledgerFile{File: file}, nil
}

func (f *ledgerFile) add(e entry) { f.pending, f.newest = e.appendTo(f.pending), e.revision }

func (f *ledgerFile) flush() error {
	if _, err := f.Write(f.pending); err != nil {
		return err
	}
	_, err := f.WriteAt(entry{revision: f.newest}.appendTo(f.pending[:0]), 0)
	f.pending = f.pending[:0]
	return err
}
