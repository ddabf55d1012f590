package protocol

import (
	"errors"
	"fmt"
	"strconv"
	"time"
)

// Error codes of JSON-RPC and MCP.
const (
	CodeParse               = -32700
	CodeInvalidRequest      = -32600
	CodeMethodNotFound      = -32601
	CodeInvalidParams       = -32602
	CodeInternal            = -32603
	CodeResourceNotFound    = -32002 // legacy revisions only
	CodeHeaderMismatch      = -32020
	CodeMissingCapability   = -32021
	CodeUnsupportedRevision = -32022
)

// The fabric's own codes, outside the range that JSON-RPC reserves.
const (
	CodeCancelled   = -31100
	CodeNoEndpoint  = -31101
	CodeNoSession   = -31102
	CodeUnavailable = -31110
)

// Reason says why the fabric, rather than a server, failed a call.
type Reason string

// The reasons. Only Unavailable, Overloaded, RateLimited and StateLost promise that the call never ran.
const (
	Unavailable    Reason = "unavailable"
	OutcomeUnknown Reason = "outcome_unknown"
	Timeout        Reason = "timeout"
	Overloaded     Reason = "overloaded"
	RateLimited    Reason = "rate_limited"
	TooLarge       Reason = "too_large"
	StateLost      Reason = "state_lost"
)

var reasonCodes = map[Reason]int{
	Unavailable:    CodeUnavailable,
	OutcomeUnknown: -31111,
	Timeout:        -31112,
	Overloaded:     -31113,
	RateLimited:    -31114,
	TooLarge:       -31115,
	StateLost:      -31116,
}

// IsKnown reports whether r is one of the reasons.
func (r Reason) IsKnown() bool { return reasonCodes[r] != 0 }

// Keys of a tool result's _meta. A JSON-RPC error has the same in its data, as "reason" and "retryAfterMs".
const (
	MetaReason     = "weft/reason"
	MetaRetryAfter = "weft/retryAfterMs"
)

const dataRetryAfter = "retryAfterMs"

// Error is a JSON-RPC error. Its message tells a person or a model what to do.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Data    Object `json:"data,omitempty"`
	Reason  Reason `json:"-"` // set for the fabric's own failures
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an error with a JSON-RPC code.
func Errorf(code int, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Failuref returns a failure of the fabric itself.
func Failuref(reason Reason, format string, args ...any) *Error {
	err := Errorf(reasonCodes[reason], format, args...)
	err.Reason, err.Data = reason, Object(nil).WithText("reason", string(reason))
	return err
}

// RateLimitedf returns a RateLimited failure that says when to try again.
func RateLimitedf(wait time.Duration, format string, args ...any) *Error {
	wait = wait.Truncate(time.Millisecond) + time.Millisecond
	err := Failuref(RateLimited, "%s; try again in %v", fmt.Sprintf(format, args...), wait)
	err.Data = err.Data.With(dataRetryAfter, Marshal(wait.Milliseconds()))
	return err
}

// ErrTooLarge refuses a message over MaxMessageSize.
var ErrTooLarge = Failuref(TooLarge,
	"the message is larger than %d MiB; send less, or pass the data by reference", MaxMessageSize>>20)

// AsError returns the *Error in err's chain, or else an internal error with err's text.
func AsError(err error) *Error {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded
	}
	return Errorf(CodeInternal, "%v", err)
}

// Fail returns the response that reports err for the request m. A failure of the
// fabric becomes an isError result for tools/call, which clients show to the model.
func (m *Message) Fail(err error) *Message {
	failure := AsError(err)
	if failure.Reason != "" && m.Method == MethodCallTool {
		result := ToolError(failure.Message).WithMeta(MetaReason, Quote(string(failure.Reason)))
		if wait := failure.Data.Get(dataRetryAfter); wait != nil {
			result = result.WithMeta(MetaRetryAfter, wait)
		}
		return m.Reply(result)
	}
	response := &Message{ID: m.ID, Error: Marshal(failure)}
	if response.ID == nil {
		response.ID = []byte("null")
	}
	return response
}

// ToolText returns a tool result that holds one text.
func ToolText(text string) Object {
	return Object(nil).With("content", Array([][]byte{Object(`{"type":"text"}`).WithText("text", text)}))
}

// ToolError returns a tool result that reports a failure.
func ToolError(text string) Object { return ToolText(text).With("isError", []byte("true")) }

// Err returns the error of a response as an *Error, or nil.
func (m *Message) Err() error {
	if m.Error == nil {
		return nil
	}
	return &Error{Code: m.ErrorCode(), Message: m.Error.Text("message"), Data: m.Error.Get("data")}
}

// ErrorCode returns the code of an error response, or 0.
func (m *Message) ErrorCode() int {
	if m.Error == nil {
		return 0
	}
	code, _ := strconv.Atoi(string(m.Error.Get("code")))
	return code
}
