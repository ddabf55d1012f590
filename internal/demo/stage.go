package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/weft-mcp/weft/internal/proc"
)

// stage owns the demo's processes and its temporary directory.
type stage struct {
	bin, dir  string
	processes []*proc.Process
}

func newStage() (*stage, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "weft-demo-")
	return &stage{bin: filepath.Dir(self), dir: dir}, err
}

func (s *stage) start(program string, args ...string) (*proc.Process, error) {
	p, err := proc.Start(exec.Command(filepath.Join(s.bin, program), args...))
	if err == nil {
		s.processes = append(s.processes, p)
	}
	return p, err
}

func (s *stage) close() {
	for _, p := range slices.Backward(s.processes) {
		p.Stop(3 * time.Second)
	}
	_ = os.RemoveAll(s.dir)
}

// preferPort returns the loopback address with that port or, if it is taken, with any free one.
func preferPort(port int) string {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return "127.0.0.1:0"
	}
	_ = listener.Close()
	return listener.Addr().String()
}
