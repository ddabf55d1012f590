package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

const (
	maxInterviews = 2048
	maxPages      = 128
)

var (
	initializeParams = protocol.Object(`{"capabilities":{}}`).
				WithText("protocolVersion", protocol.Legacy.Newest()).With("clientInfo", version.Implementation)
	errHugeLists = fmt.Errorf("its lists are larger than %d KiB", maxHelloSize>>10)
)

// interview asks a device for what its hello leaves out, as any MCP client would.
func (r *Registry) interview(ctx context.Context, d *device, epoch int) {
	offered, err := r.askProfile(ctx, d)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.interviews--
	d.interviewing = false
	if _, isAnswer := errors.AsType[refusal](err); epoch != d.epoch || ctx.Err() != nil {
		return
	} else if err != nil && !isAnswer {
		d.goOffline("it fell silent", 0)
		return
	}
	if err == nil {
		r.complaints.report(d.ID, "leaving out part of a device's lists", offered.skipped)
		err = r.enrol(d, d.fleet.kind, offered)
	}
	r.complaints.report(d.ID, "cannot list a device's tools", err)
	d.met = true
	r.heard(d)
}

// refusal is the error of a device that is there, but whose answer is of no use.
type refusal struct{ error }

func (r *Registry) askProfile(ctx context.Context, d *device) (*profile, error) {
	greeting, err := r.ask(ctx, d, protocol.MethodInitialize, initializeParams, nil)
	if err != nil {
		return nil, err
	}
	// A server refuses initialize if another bridge came first. It may be asked for its lists all the same.
	if greeting.Error == nil {
		r.mu.Lock()
		to := d.Address
		r.mu.Unlock()
		if err := to.Link.Send(ctx, to, protocol.NewRequest(nil, protocol.NotifyInitialized, nil)); err != nil {
			return nil, err
		}
	}
	capabilities := greeting.Result.Object("capabilities")
	isEMQXC := d.Link.EMQX && isEMQXCSDK(greeting.Result)
	var lists protocol.Object
	for _, kind := range []protocol.Kind{protocol.Tools, protocol.Resources, protocol.Templates} {
		list := protocol.Lists[kind]
		if capabilities != nil && capabilities.Get(list.Capability) == nil || isEMQXC && kind == protocol.Templates {
			continue
		}
		entries, err := r.askList(ctx, d, list)
		if kind != protocol.Tools && ctx.Err() == nil && err != nil {
			continue // Its resources can be read without a list.
		}
		if err != nil {
			return nil, err
		}
		if lists = lists.With(list.Field, entries); len(lists) > maxHelloSize {
			return nil, refusal{errHugeLists}
		}
	}
	return parseProfile(lists, isEMQXC), nil
}

func (r *Registry) askList(ctx context.Context, d *device, list protocol.List) ([]byte, error) {
	var entries [][]byte
	params, size := protocol.Object("{}"), 0
	for range maxPages {
		response, err := r.ask(ctx, d, list.Method, params, nil)
		if err != nil {
			return nil, err
		}
		if response.Error != nil {
			return nil, refusal{fmt.Errorf("%s: %w", list.Method, response.Err())}
		}
		if size += len(response.Result); size > maxHelloSize {
			break
		}
		page := response.Result.Get(list.Field)
		if page == nil {
			page = response.Result.Get("contents") // where EMQX's C SDK lists resources
		}
		entries = slices.AppendSeq(entries, protocol.Elements(page))
		cursor := response.Result.Text("nextCursor")
		if cursor == "" {
			return protocol.Array(entries), nil
		}
		params = params.WithText("cursor", cursor)
	}
	return nil, refusal{errHugeLists}
}
