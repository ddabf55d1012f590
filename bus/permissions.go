package bus

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
)

// Permissions are the subjects that a user of the bus needs. It needs no right
// to JetStream, and must not have allow_responses: either would let it write anywhere.
type Permissions struct{ Publish, Subscribe []string }

// WorkerPermissions confine a user to serving one service.
func (s Subjects) WorkerPermissions(service string) Permissions {
	return s.workerSubjects(Address{service, "*"})
}

func (s Subjects) workerSubjects(at Address) Permissions {
	return Permissions{
		Publish:   []string{s.Event(at), s.reply(at.Service, at.Instance, at.Instance), s.Beat(at)},
		Subscribe: []string{s.Roll(), s.Cancel(), s.Work(at)},
	}
}

// ClientPermissions confine a user to the pipes of one client name.
func (s Subjects) ClientPermissions(name string) Permissions {
	return Permissions{Publish: []string{s.Up(name, "*", "*")}, Subscribe: []string{s.Down(name, "*")}}
}

// CheckWorker fails if the bus has refused an instance's subscriptions, or would refuse
// what it publishes. NATS tells of that only in passing, and the instance would run unheard.
func (c *Conn) CheckWorker(ctx context.Context, at Address) error {
	own := c.workerSubjects(at)
	for _, subject := range own.Publish {
		_ = c.NATS.Publish(subject, nil) // Edges ignore an empty message.
	}
	// The server's refusals come before its answer to the flush.
	_ = c.Flush(ctx)
	refusal := c.NATS.LastError()
	if !errors.Is(refusal, nats.ErrPermissionViolation) {
		return nil
	}
	for verb, subjects := range map[string][]string{"publish": own.Publish, "subscribe": own.Subscribe} {
		for _, subject := range subjects {
			if strings.Contains(refusal.Error(), strconv.Quote(subject)) {
				return fmt.Errorf(`the bus user lacks the permission to %s to %s; "weft permissions %s" prints all that the service needs`,
					verb, strings.ReplaceAll(subject, at.Instance, "*"), at.Service)
			}
		}
	}
	return nil
}
