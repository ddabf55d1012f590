package main

type policyFlags struct {
	Config         string `group:"Access" placeholder:"FILE" help:"YAML file with auth, roles, views and limits. Edits take effect at once."`
	AllowAnonymous bool   `group:"Access" help:"Listen beyond loopback even without authentication."`
}
