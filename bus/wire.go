package bus

import (
	"bytes"
	"fmt"

	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// The fabric's own methods. They travel as calls, and no client can send them.
const (
	MethodPrefix = "weft/"
	// MethodDescribe returns the Manifest, or with a user the one for that caller.
	MethodDescribe = "weft/describe"
	// MethodDeliver carries a client's answer or notification in params.message.
	MethodDeliver = "weft/deliver"
	// NotifyAbandon, in a MethodDeliver, says that no retry will come for params.requestState.
	NotifyAbandon = "weft/abandon"
	// MethodLogs returns the latest lines of the service's log, in result.lines.
	MethodLogs = "weft/logs"
	// MethodRestart makes a worker start its hosted server anew.
	MethodRestart = "weft/restart"
	// MethodWatch follows the resource params.uri until it is cancelled.
	MethodWatch = "weft/watch"
	// NotifyWatching is the first frame of a watch that the server accepted.
	NotifyWatching = "weft/watching"
	// MethodInvoke is a worker's frame that asks for an inner call, on behalf of the call's caller.
	MethodInvoke = "weft/invoke"
	// NotifyWithdraw cancels the MethodInvoke in params.requestId.
	NotifyWithdraw = "weft/withdraw"
	// NotifyIdle is a worker's event, with Idle as its params, that asks which of those callers are still connected.
	NotifyIdle = "weft/idle"
	// MethodConnected answers it, with an Idle that has those who are.
	MethodConnected = "weft/connected"
)

// MaxIdleCallers is how many callers one Idle may name.
const MaxIdleCallers = 256

// Idle names callers whose state a worker is about to drop. One with no session stands for every client of that user.
type Idle struct {
	Callers []Audience `json:"callers"`
	// Within is for how many milliseconds after its last sign a client still counts as connected.
	Within int64 `json:"within,omitempty"`
}

// MaxOpenQuestions is how many questions and inner calls one call may have open.
const MaxOpenQuestions = 256

// Anonymous is the user of every caller while authentication is off.
const Anonymous = share.Anonymous

// Caller is whom a call is for. The edge has verified it; the token stays there.
type Caller struct {
	Audience
	Roles  []string `json:"roles,omitempty"`
	Scopes []string `json:"scopes,omitempty"`
	// Expires is when the caller's token ends, in Unix seconds, or 0.
	Expires int64 `json:"expires,omitempty"`
	// Devices, unless nil, confines the call to devices that have all labels of at least one of these selectors.
	Devices []map[string]string `json:"devices,omitempty"`
	protocol.Client
}

// Header precedes the request in a call.
type Header struct {
	Call string `json:"call"`
	// Beat is the Clock of the last beat that the edge saw.
	Beat int64 `json:"beat"`
	// Lease is for how many seconds the call may run with no word from an edge.
	Lease int `json:"lease"`
	// Timeout is the time left, in milliseconds, or 0.
	Timeout int64 `json:"timeout,omitempty"`
	// Resumable asks the worker to keep the frames for a client that reconnects.
	Resumable bool `json:"resumable,omitempty"`
	// Hold, for a task, is for how many seconds the call and its response must outlast any edge.
	Hold int `json:"hold,omitempty"`
	// Size is the length of a request that comes in chunks, or 0.
	Size int `json:"size,omitempty"`
	Caller
}

// Op is what a Control asks for.
type Op string

// The operations of the control subject.
const (
	OpAck    Op = "ack"    // frames up to Ack were passed on
	OpPoll   Op = "poll"   // the same, and send those after Have again
	OpResume Op = "resume" // send the frames after Have to this reply subject from now on
	OpChunk  Op = "chunk"  // the body is the request from byte Have on
	OpCancel Op = "cancel"
	OpDone   Op = "done" // the responses of Calls have arrived
)

// Control is an edge's word about a call that is under way.
type Control struct {
	Op    Op       `json:"op"`
	Call  string   `json:"call,omitempty"`
	Calls []string `json:"calls,omitempty"`
	Have  int      `json:"have,omitempty"`
	Ack   int      `json:"ack,omitempty"`
	// Beat is the call's Header.Beat in a poll, and the latest beat in a chunk.
	Beat int64 `json:"beat,omitempty"`
	// Hold, in a poll, makes the call a task's, as Header.Hold does.
	Hold int `json:"hold,omitempty"`
	// Pack, in an ack, allows the frames that it releases to be Packed.
	Pack bool `json:"pack,omitempty"`
	// Owner is who asks to resume.
	Owner *Audience `json:"owner,omitempty"`
}

// AppendHead appends the first line of a call, control or event. The body follows it.
func AppendHead(dst []byte, head any) []byte {
	dst, err := json.Append(dst, head, 0)
	if err != nil {
		panic(fmt.Sprintf("bus: cannot encode %T: %v", head, err))
	}
	return append(dst, '\n')
}

// SplitHead decodes the first line of a call, control or event, and returns the body.
func SplitHead(data []byte, head any) (body []byte, err error) {
	line, body, _ := bytes.Cut(data, []byte("\n"))
	if len(line) > 256<<10 {
		return nil, protocol.ErrTooLarge
	}
	return body, json.Unmarshal(line, head)
}
