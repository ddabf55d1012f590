// Package selfsigned makes certificates for tests and benchmarks.
package selfsigned

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Pair is a certificate for 127.0.0.1 and its key, in files.
type Pair struct {
	Cert, Key string
	// Roots trusts this certificate alone.
	Roots *x509.CertPool
}

// Write makes a new pair in a directory.
func Write(dir string) (Pair, error) {
	pair := Pair{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), x509.NewCertPool()}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pair, err
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	pair.Roots.AppendCertsFromPEM(certPEM)
	return pair, errors.Join(certErr, keyErr, os.WriteFile(pair.Cert, certPEM, 0o600),
		os.WriteFile(pair.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
}

// Flags returns the flags with which an edge serves the pair.
func (p Pair) Flags() []string { return []string{"--tls-cert", p.Cert, "--tls-key", p.Key} }
