//go:build chaos

package chaos

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

const initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","clientInfo":{},"capabilities":{"elicitation":{}}}}`

// client calls through any ready edge, in either era, and resumes as a legacy client should.
type client struct {
	world  *world
	name   int
	random *rand.Rand
	http   *http.Client

	session, ended string
	calls          []Call
	probes         []Probe
	tasks          []Task
}

func newClient(w *world, name int, random *rand.Rand) *client {
	return &client{world: w, name: name, random: random, http: &http.Client{Transport: &http.Transport{}, Timeout: patience}}
}

func (c *client) runCalls(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(*pause) {
		switch turn := c.random.IntN(100); {
		case c.session == "":
			c.openSession()
		case turn < 2:
			c.endSession()
		case turn < 8:
			c.probe(c.session, false)
			c.probe(c.ended, true)
		case turn < 11:
			c.finish(Call{Session: c.session, Question: &Question{}}, "fx__elicit", `{}`)
		default:
			c.call(turn%2 == 0)
		}
	}
}

// runIsolated keeps a session with a process of its own, and asks again and again which that is.
func (c *client) runIsolated(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(3 * *pause) {
		switch turn := c.random.IntN(1000); {
		case c.session == "":
			c.openSession()
		case turn < 2:
			c.endSession()
		case turn < 100:
			c.finish(Call{Session: c.session, Isolated: true, Question: &Question{}}, "iso__interview", `{"text":"Name?","count":1}`)
		default:
			c.finish(Call{Session: c.session, Isolated: true}, "iso__pid", `{}`)
		}
	}
}

// answer tries until an answer is accepted, and then gives another, which must have no effect.
func (q *Question) answer(token string, send func(response string) (isAccepted bool)) {
	for accepted := 0; accepted < 2 && len(q.Replies) < 50; {
		text := fmt.Sprintf("[%s %d]", token, len(q.Replies))
		isAccepted := send(`{"action":"accept","content":{"name":"` + text + `"}}`)
		q.Replies = append(q.Replies, Reply{text, isAccepted})
		if isAccepted {
			accepted++
		} else {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// send passes a request on as a load balancer would: to another edge only if the first refused the connection.
func (c *client) send(method, body string, header http.Header) (edge int, response *http.Response, err error) {
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json, text/event-stream")
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		edge = c.random.IntN(3)
		if !c.world.ready[edge].Load() {
			time.Sleep(5 * time.Millisecond)
			continue
		}
		request, _ := http.NewRequest(method, c.world.edgeURLs[edge]+"/mcp", strings.NewReader(body))
		request.Header = header
		response, err = c.http.Do(request)
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return edge, response, err
		}
	}
	return edge, nil, errors.New("no edge is ready")
}

func (c *client) status(method, body, session string) (edge, status int, header http.Header) {
	edge, response, err := c.send(method, body, http.Header{protocol.HeaderSession: {session}})
	if err != nil {
		return edge, 0, nil
	}
	_, _ = bufio.NewReader(response.Body).Discard(1 << 20)
	_ = response.Body.Close()
	return edge, response.StatusCode, response.Header
}

func (c *client) openSession() {
	_, _, header := c.status(http.MethodPost, initialize, "")
	c.session = header.Get(protocol.HeaderSession)
}

func (c *client) endSession() {
	if _, status, _ := c.status(http.MethodDelete, "", c.session); status == http.StatusNoContent {
		c.ended = c.session
	}
	c.session = ""
}

func (c *client) probe(session string, ended bool) {
	if session == "" {
		return
	}
	began := time.Now()
	if edge, status, _ := c.status(http.MethodPost, `{"jsonrpc":"2.0","id":0,"method":"ping"}`, session); status != 0 {
		c.probes = append(c.probes, Probe{Span{began, time.Now()}, edge, status, ended})
	}
}

func (c *client) token() string { return fmt.Sprintf("c%d-%d", c.name, len(c.calls)) }

func (c *client) call(isLegacy bool) {
	var call Call
	tool, millis := "fx__wait", []int{1, 1, 1, 1, 5, 20, 150}[c.random.IntN(7)]
	switch turn := c.random.IntN(20); {
	case turn < 1:
		tool, millis, call.Steps = "fx__progress", 5, 20
	case turn < 9:
		tool, call.ReadOnly = "fx__read_wait", true
	case c.world.mislabelsWrites:
		tool = "fx__read_wait"
	}
	if isLegacy {
		call.Session = c.session
	}
	c.finish(call, tool, fmt.Sprintf(`{"text":%[1]q,"ledger":%[1]q,"millis":%d,"count":%d}`, c.token(), millis, call.Steps))
}

// finish makes a call, sees it to its end and records it.
func (c *client) finish(call Call, tool, arguments string) {
	call.Span.From, call.Token = time.Now(), c.token()
	params := protocol.Object(fmt.Sprintf(`{"name":%q,"arguments":%s,"_meta":{"progressToken":1}}`, tool, arguments))
	header := http.Header{protocol.HeaderSession: {call.Session}}
	if call.Session == "" {
		params = (&protocol.Client{Revision: testbed.Modern}).Introduce(params)
		header = http.Header{protocol.HeaderRevision: {testbed.Modern}, protocol.HeaderMethod: {"tools/call"}, protocol.HeaderName: {tool}}
	}
	request := protocol.NewRequest(protocol.Marshal(len(c.calls)), "tools/call", params)
	lastEventID := c.exchange(&call, http.MethodPost, string(request.Append(nil)), header, "")
	for attempt := 0; len(call.Answers) == 0 && lastEventID != "" && attempt < 20; attempt++ {
		header.Set(protocol.HeaderLastEventID, lastEventID)
		lastEventID = c.exchange(&call, http.MethodGet, "", header, lastEventID)
	}
	call.Span.To, call.Resumable = time.Now(), lastEventID != ""
	c.calls = append(c.calls, call)
	c.world.answered.Add(1)
	// A question that nobody answers would hold up its worker's drain, and the next question of its process.
	if call.Question != nil && (len(call.Answers) == 0 || call.Answers[0].Reason == protocol.OutcomeUnknown) {
		c.status(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%s}}`, request.ID), call.Session)
	}
}

// exchange reads one HTTP response to its end, and returns the last event id.
func (c *client) exchange(call *Call, method, body string, header http.Header, lastEventID string) string {
	edge, response, err := c.send(method, body, header)
	call.Edges = append(call.Edges, edge)
	if err != nil {
		call.Broke = true
		return lastEventID
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusNotFound {
		c.probes = append(c.probes, Probe{Span{call.Span.From, time.Now()}, edge, response.StatusCode, false})
	}
	lines := bufio.NewScanner(response.Body)
	var id, data string
	for lines.Scan() {
		switch name, value, _ := strings.Cut(lines.Text(), ": "); {
		case strings.HasPrefix(name, "{"):
			c.take(call, lines.Text())
		case name == "id":
			id = value
		case name == "data":
			data = value
		case lines.Text() == "": // Only a whole event counts.
			c.take(call, data)
			if id != "" {
				lastEventID = id
			}
			id, data = "", ""
		}
	}
	call.Broke = call.Broke || lines.Err() != nil && len(call.Answers) == 0
	return lastEventID
}

func (c *client) take(call *Call, data string) {
	message, err := protocol.Parse([]byte(data))
	switch {
	case err != nil:
	case message.Method == protocol.NotifyProgress:
		step, _ := strconv.Atoi(string(message.Params.Get("progress")))
		call.Progress = append(call.Progress, step)
	case message.IsRequest():
		call.Question.Asked++
		call.Question.answer(call.Token, func(response string) bool {
			_, status, _ := c.status(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, message.ID, response), call.Session)
			return status == http.StatusAccepted
		})
	case message.IsResponse():
		call.Answers = append(call.Answers, answerOf(message.Result, message.Error))
	}
}

func answerOf(result, failure protocol.Object) Answer {
	if failure != nil {
		return Answer{failure.Text("message"), protocol.Reason(failure.Object("data").Text("reason")), true}
	}
	answer := Answer{Reason: protocol.Reason(result.Object("_meta").Text(protocol.MetaReason)), Failed: result.Is("isError")}
	for content := range protocol.Elements(result.Get("content")) {
		answer.Text += protocol.Object(content).Text("text")
	}
	return answer
}
