package share

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachGreedyUserLeavesHalfOfWhatItFound(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		capacity, step int
		users          []string
		want           []int
	}{
		{64, 1, []string{"a", "b", "c", "a"}, []int{32, 16, 8, 0}},
		{5, 1, []string{"a", "b", "c", "d"}, []int{3, 1, 1, 0}},
		{1, 1, []string{"a", "b"}, []int{1, 0}},
		{100, 30, []string{"a", "b", "c"}, []int{30, 30, 0}},
		{64, 1, []string{Anonymous}, []int{64}},
	} {
		var counter Counter[string]
		got := make([]int, len(test.users))
		for i, user := range test.users {
			for counter.Take(user, test.step, Fair(user, test.capacity)) {
				got[i] += test.step
			}
		}
		assert.Equal(t, test.want, got, "%+v", test)
	}
}
