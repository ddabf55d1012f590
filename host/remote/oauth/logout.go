package oauth

import (
	"errors"
	"os"
)

// Logout removes the stored sign-in, if there is one.
func (a *Account) Logout() error {
	path, err := a.path()
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}
