package version

import (
	"os"
	"strconv"
)

// Process names this process for an operator, as HOST:PID.
func Process() string {
	host, _ := os.Hostname() // The id alone still helps.
	return host + ":" + strconv.Itoa(os.Getpid())
}
