package trouble

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestBoard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Board
		assert.NoError(t, b.Err())
		assert.True(t, b.Set("b", errors.New("full")))
		assert.False(t, b.Set("b", errors.New("full")))
		b.Set("c", errors.New("full"))
		b.SetFor("a", errors.New("slow"), time.Minute)
		assert.EqualError(t, b.Err(), "slow; full")

		time.Sleep(time.Minute + time.Second)
		assert.NoError(t, b.Get("a"))
		b.Clear("b")
		assert.EqualError(t, b.Err(), "full")
		assert.True(t, b.SetFor("a", errors.New("slow"), time.Minute))
	})
}
