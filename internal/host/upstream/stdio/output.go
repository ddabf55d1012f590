package stdio

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"regexp"

	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/protocol"
)

// endLength is how much of an overlong line's end is kept, where its id may be.
const endLength = 128

// eachLine passes on lines that the callee may keep. Of one beyond the limit it passes the start and the end.
func eachLine(from io.Reader, limit int, take func(line []byte, whole bool)) {
	reader := bufio.NewReaderSize(from, bufferSize)
	var line []byte
	whole := true
	for {
		part, err := reader.ReadSlice('\n')
		line = append(line, part...)
		if len(line) > limit+endLength {
			line, whole = append(line[:limit], line[len(line)-endLength:]...), false
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		line = bytes.TrimSpace(line)
		if len(line) > 0 {
			take(line, whole)
		}
		if err != nil {
			return
		}
		line, whole = nil, true
	}
}

func (p *Process) read(ctx context.Context, stdout io.Reader) {
	eachLine(stdout, protocol.MaxMessageSize, func(line []byte, whole bool) {
		if !whole {
			p.refuse(line)
			return
		}
		p.sandbox.Observe(line)
		if p.peer.ReceiveData(ctx, line, nil) == nil {
			return
		}
		// A banner that lacks its line break runs into the first message.
		if start := bytes.Index(line, []byte(`{"`)); start > 0 && p.peer.ReceiveData(ctx, line[start:], nil) == nil {
			line = line[:start]
		}
		p.stderr.add("stdout", line)
	})
}

// Some encoders put a response's id after its payload.
var trailingID = regexp.MustCompile(`"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}$`)

// refuse fails the call whose response is too large, which would otherwise wait for its timeout.
func (p *Process) refuse(line []byte) {
	id := peer.ResponseID(line[:endLength])
	if match := trailingID.FindSubmatch(line[len(line)-endLength/2:]); id == nil && match != nil {
		id = match[1]
	}
	if id == nil {
		p.stderr.command.Log.Warn("dropped a line of the server's output", "cause", protocol.ErrTooLarge)
		return
	}
	p.peer.Fail(id, protocol.Failuref(protocol.TooLarge,
		"the call ran, but its result is larger than %d MiB; ask for less", protocol.MaxMessageSize>>20))
}
