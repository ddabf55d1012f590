package proc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
)

// Ports below those that the system hands out, so that nothing takes one by chance.
const firstPort, portCount = 12_000, 20_000

var (
	portOffset = rand.IntN(portCount)
	portsUsed  atomic.Int64
)

// Address returns a free loopback address, for a program that must come back on the same one.
func Address() (string, error) {
	for range 100 {
		address := fmt.Sprint("127.0.0.1:", firstPort+(portOffset+int(portsUsed.Add(1)))%portCount)
		if listener, err := net.Listen("tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", errors.New("found no free port")
}
