// Package listen opens the edge's port on a Unix socket, and with TLS.
package listen

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// maxSocketPath is the shortest limit among the systems, which is that of macOS.
const maxSocketPath = 103

// Unix listens on a socket that only its owner can use. It replaces one that a
// dead process left behind, and closing the listener removes it.
func Unix(ctx context.Context, path string) (net.Listener, error) {
	if path == "" {
		return nil, errors.New("unix: needs the path of a socket after it")
	}
	if path[0] == '@' {
		// Linux would make an abstract socket, which everyone can use.
		path = "." + string(filepath.Separator) + path
	}
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the path of a socket has at most %d bytes, and %s has %d", maxSocketPath, path, len(path))
	}
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	defer ownerOnly()()
	return new(net.ListenConfig).Listen(ctx, "unix", path)
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if errors.Is(err, errNobodyListens) {
		return os.Remove(path)
	}
	if err == nil {
		_ = conn.Close()
		err = fmt.Errorf("another process listens on %s", path)
	}
	return err
}
