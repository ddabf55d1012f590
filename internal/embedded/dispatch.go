package embedded

import (
	"errors"
	"reflect"

	"github.com/nats-io/nats-server/v2/server"
)

// dropDispatcher ends the subscription through which JetStream takes API requests. Each start of JetStream adds one,
// and nats-server never removes it, so that after n restarts a request would run n+1 times.
// Nothing exported leads to it. TestReopenedStoreRunsARequestOnce fails if the private fields change.
func dropDispatcher(nats *server.Server) error {
	field := reflect.ValueOf(nats.SystemAccount()).Elem().FieldByName("sl")
	list := (*server.Sublist)(field.UnsafePointer())
	return removeInternal(list.All, list.Remove, "$JS.API.>")
}

// removeInternal removes the server's own subscriptions to a subject. It is generic because their type is private.
func removeInternal[Subscription any](all func(*[]*Subscription), remove func(*Subscription) error, subject string) (err error) {
	var subscriptions []*Subscription
	all(&subscriptions)
	for _, subscription := range subscriptions {
		fields := reflect.ValueOf(subscription).Elem()
		if string(fields.FieldByName("subject").Bytes()) == subject && !fields.FieldByName("icb").IsNil() {
			err = errors.Join(err, remove(subscription))
		}
	}
	return err
}
