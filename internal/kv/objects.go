package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/backoff"
)

const objectTimeout = 30 * time.Second

// Objects is a JetStream object store, for values that are too large for a Store and never change. It is Durable.
type Objects struct {
	*stream
	bucket string
}

// NewObjects returns the fabric's object store of that name, whose objects disappear after the ttl.
func NewObjects(c *bus.Conn, name string, ttl time.Duration) (*Objects, error) {
	js, err := jetstream.New(c.NATS)
	bucket := c.Fabric + "_" + name
	create := func(ctx context.Context, with jetstream.StreamConfig) error {
		_, err := js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{
			Bucket: bucket, TTL: ttl, Replicas: with.Replicas, MaxBytes: with.MaxBytes, Metadata: with.Metadata,
		})
		return err
	}
	return &Objects{bucket: bucket, stream: &stream{conn: c, js: js, name: "OBJ_" + bucket, create: create, isDurable: true}}, err
}

// Bucket returns the store itself, for listing and deleting.
func (o *Objects) Bucket(ctx context.Context) (jetstream.ObjectStore, error) {
	return o.js.ObjectStore(ctx, o.bucket)
}

// Put stores an object. It makes the bucket if that is missing.
func (o *Objects) Put(ctx context.Context, name string, body []byte) (err error) {
	if err := o.checkWritable(ctx); err != nil {
		return err
	}
	defer func() { o.noteWrite(ctx, err) }()
	var bucket jetstream.ObjectStore
	err = o.retry(ctx, func(ctx context.Context) (err error) {
		bucket, err = o.Bucket(ctx)
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			return jetstream.ErrStreamNotFound
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := o.upload(ctx, bucket, name, body); err != nil {
		if !errors.Is(err, ErrFailing) { // A stream that has no room for a chunk may still have taken the object's description.
			_ = bucket.Delete(ctx, name)
		}
		return err
	}
	return o.sync(ctx, 0)
}

// upload gives up as soon as the store fails, since the receipts of its chunks would then never come.
func (o *Objects) upload(ctx context.Context, bucket jetstream.ObjectStore, name string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	var watching sync.WaitGroup
	var failure error
	watching.Go(func() {
		defer cancel()
		failure = o.watch(ctx)
	})
	_, err := bucket.PutBytes(ctx, name, body)
	cancel()
	watching.Wait()
	if err != nil {
		return cmp.Or(failure, fmt.Errorf("the object store fails: %w", err))
	}
	return nil
}

// Get tries a few times, since it may ask a replica that lags.
func (o *Objects) Get(ctx context.Context, name string) (body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	const tries = 7
	delay := backoff.Delay{Min: 20 * time.Millisecond, Max: time.Second}
	for try := 1; ; try++ {
		var bucket jetstream.ObjectStore
		bucket, err = o.Bucket(ctx)
		if err == nil {
			body, err = bucket.GetBytes(ctx, name)
			if err == nil {
				return body, nil
			}
		}
		if try == tries || !delay.Wait(ctx) {
			return nil, fmt.Errorf("the object store fails: %w", err)
		}
	}
}
