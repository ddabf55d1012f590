package main

import "github.com/weft-mcp/weft/policy"

type policyFlags struct {
	Config         string `group:"Access" placeholder:"FILE" help:"YAML file that says who may call."`
	AllowAnonymous bool   `group:"Access" help:"Listen beyond loopback even without authentication."`
}

func (f *policyFlags) loadPolicy() (*policy.Policy, error) {
	if f.Config == "" {
		return &policy.Policy{}, nil
	}
	return policy.Load(f.Config)
}
