package main

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"github.com/weft-mcp/weft/protocol"
)

type key struct {
	User  string   `arg:"" optional:"" default:"me" help:"Whose key it is."`
	Roles []string `name:"role" placeholder:"ROLE" help:"A role of the user. Repeat it for several."`
}

func (*key) Help() string {
	return examples("The key goes to standard output, and its entry, which holds only a hash, to standard error.",
		"weft key ada --role ops", "CI_KEY=$(weft key ci)")
}

func (k *key) Run(out *output) error {
	secret := "weft_" + rand.Text()
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(secret)))
	entry := fmt.Sprintf("{user: %s, key_sha256: %q", protocol.Quote(k.User), hash)
	if k.Roles != nil {
		entry += fmt.Sprintf(", roles: %s", protocol.Marshal(k.Roles))
	}
	entry += "}"
	out.show(map[string]string{"key": secret, "key_sha256": hash, "entry": entry}, func() {
		out.print(secret)
		note("Give that key to the user. Add this under auth.keys in the edge's config:")
		note("- %s", entry)
	})
	return nil
}
