// Package oauth keeps the tokens of remote servers in the account's files, and has a person at a terminal sign in.
package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/gofrs/flock"

	"github.com/weft-mcp/weft/internal/oauthflow"
	"github.com/weft-mcp/weft/internal/userfile"
	"github.com/weft-mcp/weft/protocol"
)

const formatVersion = 1

// record is what a sign-in leaves on disk.
type record struct {
	Format int `json:"v"`
	*oauthflow.Grant
}

// file names the URL too, so that an entry which is pointed elsewhere does not take its token along.
func (a *Account) file() userfile.File {
	return userfile.File{Folder: "tokens", Name: a.Name + "-" + protocol.Digest([]byte(a.URL)) + ".json"}
}

// load returns nil if nobody has signed in.
func (a *Account) load() (*oauthflow.Grant, error) {
	data, err := a.file().Read()
	if data == nil || err != nil {
		return nil, err
	}
	var stored record
	if json.Unmarshal(data, &stored) != nil || stored.Format != formatVersion || stored.Grant == nil || stored.Token == nil {
		path, _ := a.file().Path() // It has just been read.
		return nil, fmt.Errorf("%s is damaged, or from another version", path)
	}
	return stored.Grant, nil
}

// update replaces the grant under a lock, since workers share the file and a refresh token may work only once.
func (a *Account) update(ctx context.Context, next func() (*oauthflow.Grant, error)) (updated *oauthflow.Grant, err error) {
	err = withLock(ctx, a.file(), func() error {
		updated, err = next()
		if err != nil {
			return err
		}
		data, err := json.Marshal(record{formatVersion, updated})
		if err != nil {
			return err
		}
		return a.file().Write(data)
	})
	return updated, err
}

// withLock makes the processes that write a file take turns.
func withLock(ctx context.Context, file userfile.File, write func() error) error {
	path, err := file.MakeFolder()
	if err != nil {
		return err
	}
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	return write()
}

// Logout removes the stored sign-in, if there is one.
func (a *Account) Logout() error { return errors.Join(a.file().Remove(), a.demandsFile().Remove()) }
