package listen

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// reloadAfter is how old a certificate may be when a handshake uses it.
const reloadAfter = time.Second

// certificate follows a pair of files. Reading them again covers every way to
// replace them: in place, by renaming, and by swapping a link.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mu      sync.Mutex
	current *tls.Certificate
	read    time.Time
	problem string // the last that was logged
}

// TLS returns a configuration that offers HTTP/2, and takes up renewed files by itself.
func TLS(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	if err := c.load(); err != nil {
		return nil, err
	}
	return &tls.Config{GetCertificate: c.get, NextProtos: []string{"h2", "http/1.1"}}, nil
}

func (c *certificate) load() error {
	c.read = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("reading the certificate %s and its key %s: %w", c.certFile, c.keyFile, err)
	}
	c.current, c.problem = &pair, ""
	return nil
}

// get keeps the old pair while the files are broken, as they are in the middle of a renewal.
func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) > reloadAfter {
		if err := c.load(); err != nil && err.Error() != c.problem {
			c.problem = err.Error()
			c.log.Warn("keeping the previous certificate", "cause", err)
		}
	}
	return c.current, nil
}
