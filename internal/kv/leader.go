package kv

import (
	"bytes"
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// leaderWait is how long a leader's answer may trail another node's complaint.
const leaderWait = 200 * time.Millisecond

// askLeader makes a request that every node of a cluster sees, and that only a stream's leader should answer.
//
// A node that is cut off from the cluster's own leader answers too, that JetStream is unavailable, although it may
// well reach the stream's. Being the nearest, it answers first. So after that answer, the request is repeated, and takes any other.
func (s *Store) askLeader(ctx context.Context, subject string, request []byte) (*nats.Msg, error) {
	nc := s.conn.NATS
	first, err := nc.RequestWithContext(ctx, subject, request)
	if err != nil || !isComplaint(first) {
		return first, err
	}
	replies, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	ctx, cancel := context.WithTimeout(ctx, leaderWait)
	defer cancel()
	for err = nc.PublishRequest(subject, replies.Subject, request); err == nil; {
		var reply *nats.Msg
		reply, err = replies.NextMsgWithContext(ctx)
		if err == nil && !isComplaint(reply) {
			return reply, nil
		}
	}
	return first, nil
}

// isComplaint reports whether a reply says that JetStream is unavailable for now. A stored value is in base64, and so cannot look like that.
func isComplaint(reply *nats.Msg) bool { return bytes.Contains(reply.Data, []byte(`"err_code":10008`)) }
