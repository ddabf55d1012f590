package memory

import (
	"math"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheDefaultIsTheLeastOfContainerAndMachine(t *testing.T) {
	t.Parallel()
	none := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	assert.Equal(t, 5, least(memlimit.Limit(5), memlimit.Limit(9)))
	assert.Equal(t, 9, least(memlimit.Limit(math.MaxUint64), memlimit.Limit(9)))
	assert.Equal(t, 9, least(none, memlimit.Limit(9)))
	assert.Equal(t, assumed, least(none, none))
}

func TestTheSettingReplacesTheDefault(t *testing.T) {
	Set(300 << 20)
	assert.Equal(t, 300<<20, Limit())
	Set(0)
	assert.Equal(t, least(memlimit.FromCgroup, memlimit.FromSystem), Limit())
}

func TestSizes(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]Size{"512MiB": 512 << 20, "1Gi": 1 << 30, "1.5 gb": 1.5e9, "268435456": 256 << 20, "": 0} {
		var size Size
		require.NoError(t, size.UnmarshalText([]byte(text)))
		assert.Equal(t, want, size, text)
	}
	for text, want := range map[string]string{"512": "the least is 128 MiB", "1,5GB": "not a size", "-1GB": "not a size", "much": "not a size", "9EiB": "not a size"} {
		assert.ErrorContains(t, new(Size).UnmarshalText([]byte(text)), want, text)
	}
}
