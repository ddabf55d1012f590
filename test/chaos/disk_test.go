//go:build chaos

package chaos

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var hasDisks = flag.Bool("disks", true, "give each store a tmpfs, and fill it; that needs Linux, and root or a user namespace")

// roomy is the size of a disk that is not full. A tmpfs takes only the memory that it uses.
const roomy = "size=4g"

// disk is a directory on a file system of its own.
type disk string

func newDisk(t *testing.T) disk {
	d := disk(t.TempDir())
	if *hasDisks {
		command(t, "mount", "-t", "tmpfs", "-o", roomy, "tmpfs", string(d))
		t.Cleanup(func() { assert.NoError(t, syscall.Unmount(string(d), 0)) })
	}
	return d
}

func command(t *testing.T, name string, args ...string) {
	output, err := exec.Command(name, args...).CombinedOutput()
	require.NoError(t, err, `%s; run under "unshare -Urm", or with -disks=false`, output)
}

func (d disk) resize(t *testing.T, size string) {
	command(t, "mount", "--options-mode", "ignore", "-o", "remount,"+size, string(d))
}

// fill shrinks the disk to a little more than it holds, and takes the rest.
func (d disk) fill(t *testing.T) (free func()) {
	var usage syscall.Statfs_t
	require.NoError(t, syscall.Statfs(string(d), &usage))
	d.resize(t, fmt.Sprint("size=", (usage.Blocks-usage.Bfree)*uint64(usage.Bsize)+32<<20))
	zeros, err := os.Open("/dev/zero")
	require.NoError(t, err)
	defer func() { _ = zeros.Close() }()
	filler, err := os.Create(filepath.Join(string(d), "filler"))
	require.NoError(t, err)
	defer func() { _ = filler.Close() }()
	_, err = io.CopyN(filler, zeros, 1<<30)
	require.ErrorIs(t, err, syscall.ENOSPC)
	return func() {
		d.resize(t, roomy)
		require.NoError(t, os.Remove(filler.Name()))
	}
}
