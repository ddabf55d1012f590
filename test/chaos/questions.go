package chaos

import (
	"fmt"
	"slices"
	"strings"
)

// Question is the one question of a call or task. Its client answers until that is accepted, and then once more, each time differently.
type Question struct {
	// Asked is how often it came. The polls of a task count as one until an answer is accepted.
	Asked   int
	Replies []Reply
}

// Reply is one attempt to answer a question.
type Reply struct {
	Text     string
	Accepted bool
}

func (q *Question) String() string {
	if q == nil {
		return "none"
	}
	return fmt.Sprintf("%+v", *q)
}

// breaches judges the result, in which the tool repeats each answer that it got.
func (q *Question) breaches(result string) (b breaches) {
	var taken []int
	for i, reply := range q.Replies {
		for range strings.Count(result, reply.Text) {
			taken = append(taken, i)
		}
	}
	accepted := slices.IndexFunc(q.Replies, func(reply Reply) bool { return reply.Accepted })
	b.add(q.Asked > 1, "a question was asked twice")
	b.add(len(taken) == 0, "a tool got an answer that its client never gave")
	b.add(len(taken) > 1, "a question was answered twice")
	// An attempt that failed may have arrived all the same.
	b.add(len(taken) == 1 && accepted >= 0 && taken[0] > accepted, "an accepted answer was replaced by a later one")
	return b
}
