//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

const taskModes = `{"wait":"optional","read_wait":"optional","rounds":"optional"}`

// askAboutTasks sends a request as a client with the extension. It returns nil if no response came.
func (c *client) askAboutTasks(method, name string, params protocol.Object) (edge int, _ *protocol.Message) {
	capabilities := protocol.WithTasks(protocol.Object(`{"elicitation":{}}`))
	params = (&protocol.Client{Revision: testbed.Modern, Capabilities: capabilities}).Introduce(params)
	header := http.Header{protocol.HeaderRevision: {testbed.Modern}, protocol.HeaderMethod: {method}, protocol.HeaderName: {name}}
	edge, response, err := c.send(http.MethodPost, string(protocol.NewRequest([]byte("1"), method, params).Append(nil)), header)
	if err != nil {
		return edge, nil
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	if message, err := protocol.Parse(body); err == nil {
		return edge, message
	}
	return edge, nil
}

// runTasks starts tasks and polls the open ones until ctx ends. Then it waits for the rest, and fetches all once more.
func (c *client) runTasks(ctx context.Context) {
	// A task is fetched again just after it was seen to end, which is when an edge might not know yet.
	const fetches = 3
	pollOpen := func() (open int) {
		for i := range c.tasks {
			if task := &c.tasks[i]; task.ID != "" && len(task.Ends) < fetches && !task.Unknown {
				c.poll(task)
				open++
			}
		}
		return open
	}
	for ; ctx.Err() == nil; time.Sleep(5 * *pause) {
		c.tasks = append(c.tasks, c.startTask())
		if len(c.tasks)%10 == 0 {
			pollOpen()
		}
	}
	for deadline := time.Now().Add(patience); pollOpen() > 0 && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
	}
	for i := range c.tasks {
		if c.tasks[i].ID != "" {
			c.poll(&c.tasks[i])
		}
	}
}

func (c *client) startTask() Task {
	task := Task{Span: Span{From: time.Now()}, Token: fmt.Sprintf("t%d-%d", c.name, len(c.tasks))}
	tool := "fx__wait"
	switch turn := c.random.IntN(10); {
	case turn < 1:
		tool, task.Question = "fx__rounds", &Question{}
	case turn < 5:
		tool, task.ReadOnly = "fx__read_wait", true
	}
	params := fmt.Sprintf(`{"name":%q,"arguments":{"text":%q,"count":1,"millis":%d}}`, tool, task.Token, []int{1, 1, 20, 500, 3000}[c.random.IntN(5)])
	edge, response := c.askAboutTasks(protocol.MethodCallTool, tool, protocol.Object(params))
	task.Edge, task.Span.To = edge, time.Now()
	if response != nil {
		task.ID = response.Result.Text("taskId")
	}
	if response != nil && task.ID == "" {
		answer := answerOf(response.Result, response.Error)
		task.Refusal = cmp.Or(answer.Reason, protocol.Reason("none: "+answer.Text))
	}
	return task
}

func (c *client) poll(task *Task) {
	about := protocol.Object(nil).WithText("taskId", task.ID)
	_, response := c.askAboutTasks(protocol.MethodGetTask, task.ID, about)
	if response == nil {
		return
	}
	if len(task.Ends) == 0 {
		task.Span.To = time.Now()
	}
	task.Unknown = task.Unknown || response.ErrorCode() == protocol.CodeInvalidParams
	switch status := response.Result.Text("status"); {
	case status == "completed" || status == "failed":
		task.Ends = append(task.Ends, answerOf(response.Result.Object("result"), response.Result.Object("error")))
	case status != "" && len(task.Ends) > 0:
		task.Reopened = status
	}
	for key := range response.Result.Object("inputRequests").All() {
		if task.Question.Asked == 0 || slices.ContainsFunc(task.Question.Replies, func(reply Reply) bool { return reply.Accepted }) {
			task.Question.Asked++
		}
		task.Question.answer(task.Token, func(answer string) bool {
			_, response := c.askAboutTasks(protocol.MethodUpdateTask, task.ID, about.With("inputResponses", protocol.Object(nil).With(key, []byte(answer))))
			return response != nil && response.Error == nil
		})
	}
}
