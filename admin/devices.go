package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft-mcp/weft/admin/api"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/protocol"
)

// offlineShown is how many of a fleet's offline devices the status names.
const offlineShown = 5

// deviceQuery is the arguments of a fleet's tool "devices".
type deviceQuery struct {
	ID     string            `json:"id,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	State  string            `json:"state,omitempty"`
	Limit  int               `json:"limit"`
	Cursor string            `json:"cursor,omitempty"`
}

// devices returns a page of one fleet, or with no kind the first page of each.
func (a *Admin) devices(ctx context.Context, kind string, query deviceQuery) ([]*api.Devices, error) {
	fleets := slices.DeleteFunc(slices.Clone(a.edge.Catalog().Services), func(s *catalog.Service) bool {
		return s.Manifest == nil || !s.Manifest.Fleet || kind != "" && s.Name != kind
	})
	if kind != "" && len(fleets) == 0 {
		return nil, refusef(http.StatusNotFound, "there are no devices of the kind %.80q", kind)
	}
	pages := make([]*api.Devices, len(fleets))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, fleet := range fleets {
		group.Go(func() error {
			pages[i] = a.findDevices(ctx, fleet, query)
			return nil
		})
	}
	return pages, group.Wait()
}

func (a *Admin) countDevices(ctx context.Context, fleet *catalog.Service) *api.Devices {
	all := a.findDevices(ctx, fleet, deviceQuery{})
	if all.Labels = nil; all.Offline > 0 {
		all.Devices = a.findDevices(ctx, fleet, deviceQuery{State: "offline", Limit: offlineShown}).Devices
	}
	return all
}

// findDevices asks one bridge, since each knows all devices.
func (a *Admin) findDevices(ctx context.Context, fleet *catalog.Service, query deviceQuery) *api.Devices {
	params := protocol.Object(`{"name":"devices"}`).With("arguments", protocol.Marshal(query))
	err := errors.New(describeService(fleet, time.Now()).Why)
	for i := range fleet.Instances {
		if in := &fleet.Instances[i]; in.TakesCalls() {
			var result struct {
				Page    *api.Devices            `json:"structuredContent"`
				Content []struct{ Text string } `json:"content"`
			}
			if err = a.ask(ctx, in, askTimeout, protocol.MethodCallTool, params, &result); err != nil {
				continue
			}
			if result.Page != nil {
				result.Page.Kind = fleet.Name
				return result.Page
			}
			if err = errors.New("its bridge lists no devices"); len(result.Content) > 0 {
				err = errors.New(result.Content[0].Text)
			}
		}
	}
	return &api.Devices{Kind: fleet.Name, Devices: []api.Device{}, Problem: cut(err.Error(), maxText)}
}
