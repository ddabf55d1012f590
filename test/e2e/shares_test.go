package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

func TestLongTasksOfOneUserLeaveSlotsForAnother(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, annAndBob(""))
	w := g.Fixture("fx", "--capacity", "4", "--tasks", `{"wait":"optional"}`)
	ann := taskClient(t, g.edge()).With("Authorization", "Bearer a")
	var ids []string
	for n := range 10 {
		ids = append(ids, ann.StartTask("fx__wait", fmt.Sprintf(`{"text":"%d"}`, n)))
	}
	started := func() []string { return regexp.MustCompile(`started \d+`).FindAllString(w.Output(), -1) }
	testbed.Eventually(t, "the user has its share", func() bool { return len(started()) >= 2 })

	// The second edge has seen none of them start, and may now own the queue.
	second := g.edge().URL + "/mcp"
	ids = append(ids, ann.At(second).StartTask("fx__wait", `{"text":"10"}`))
	bob := ann.With("Authorization", "Bearer b")
	for _, via := range []testbed.Raw{bob, bob.At(second)} {
		assert.Equal(t, "fixture", via.Call("fx__name", `{}`).Text())
		assert.Equal(t, "fixture finished bob", via.TaskText(via.StartTask("fx__wait", `{"text":"bob","millis":1}`)))
	}
	assert.Len(t, started(), 2)
	assert.EqualValues(t, protocol.Overloaded, ann.Call("fx__name", `{}`).Result().Object("_meta").Text(protocol.MetaReason))

	for n := range ids {
		bob.Call("fx__release", fmt.Sprintf(`{"text":"%d"}`, n)).Result()
	}
	for n, id := range ids {
		assert.Equal(t, fmt.Sprint("fixture finished ", n), ann.TaskText(id))
	}
}

func TestTasksOfOneUserCannotFillASizedStore(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, annAndBob(""))
	g.Fixture("fx", "--tasks", `{"echo":"optional"}`)
	ann := taskClient(t, g.edge("--stream-size", "16MiB")).With("Authorization", "Bearer a")
	arguments := `{"text":"` + strings.Repeat("x", 500_000) + `"}`
	result := ann.Call("fx__echo", arguments).Result()
	for ; !result.Is("isError"); result = ann.Call("fx__echo", arguments).Result() {
		ann.AwaitTask(result.Text("taskId"), "completed")
	}
	assert.EqualValues(t, protocol.RateLimited, result.Object("_meta").Text(protocol.MetaReason))
	bob := ann.With("Authorization", "Bearer b")
	assert.Len(t, bob.TaskText(bob.StartTask("fx__echo", arguments)), 500_000)
}
