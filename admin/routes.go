package admin

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weft-mcp/weft/admin/api"
	"github.com/weft-mcp/weft/edge/web"
	"github.com/weft-mcp/weft/policy"
)

const defaultPage, maxPage = 100, 1000

// request is one that was authorized.
type request struct {
	*http.Request
	identity *policy.Identity
	// err is the first mistake in the parameters that were read.
	err error
}

func (r *request) text(name string) string { return r.URL.Query().Get(name) }

func (r *request) number(name string, byDefault int) int {
	n, err := strconv.Atoi(cmp.Or(r.text(name), strconv.Itoa(byDefault)))
	if err != nil || n < 0 {
		r.err = refusef(http.StatusBadRequest, "the parameter %q must be a whole number from 0 on", name)
		return 0
	}
	return n
}

func (r *request) limit() int { return min(r.number("limit", defaultPage), maxPage) }

func (r *request) callFilter() callFilter {
	return callFilter{service: r.text("service"), onlyFailed: r.text("failed") == "true"}
}

// Mount adds the API to an edge's port.
func (a *Admin) Mount(server *web.Server) {
	// Each route has the name by which the rules know it.
	route := func(method, path, tool string, serve func(*request) (any, error)) {
		effect := policy.Writes
		if method == http.MethodGet {
			effect = policy.Reads
		}
		server.HandleAuthenticated(method+" "+api.Prefix+path, func(w http.ResponseWriter, hr *http.Request, identity *policy.Identity) {
			if err := a.authorize(hr, identity, tool, effect); err != nil {
				respond(w, nil, err)
				return
			}
			r := &request{Request: hr, identity: identity}
			document, err := serve(r)
			respond(w, document, cmp.Or(r.err, err))
		})
	}
	const get, post = http.MethodGet, http.MethodPost
	route(get, "status", toolServices, func(r *request) (any, error) { return a.status(r.Context()), nil })
	route(get, "traffic", toolServices, func(r *request) (any, error) {
		return a.history.series(cmp.Or(r.text("service"), allServices), time.Now()), nil
	})
	route(get, "calls", toolServices, func(r *request) (any, error) { return a.history.latest(r.limit(), r.callFilter()), nil })
	route(get, "catalog", toolServices, func(r *request) (any, error) {
		return a.items(itemQuery{
			text: r.text("q"), service: r.text("service"), kind: r.text("kind"), name: r.text("name"), offset: r.number("offset", 0), limit: r.limit(),
		}), nil
	})
	route(get, "devices", toolServices, a.serveDevices)
	route(get, "tasks", toolServices, a.serveTasks)
	route(get, "views", toolViews, func(*request) (any, error) { return a.views(), nil })
	route(get, "services/{service}/logs", toolLogs, func(r *request) (any, error) {
		return a.logs(r.Context(), r.PathValue("service"), r.number("lines", defaultLines))
	})
	route(post, "services/{service}/restart", toolRestart, func(r *request) (any, error) {
		return a.restart(r.Context(), r.PathValue("service"), r.identity.User)
	})
	route(post, "services/{service}/forget", "forget", func(r *request) (any, error) {
		return map[string]string{"forgotten": r.PathValue("service")}, a.forget(r.Context(), r.PathValue("service"), r.identity.User)
	})
	server.HandleAuthenticated("GET "+api.Prefix+"tail", a.serveTail)
	server.HandleAuthenticated("POST "+api.Prefix+"call", a.serveCall)
	server.HandleOpen(api.Prefix+"signin", http.HandlerFunc(a.serveSignIn))
}

func (a *Admin) serveDevices(r *request) (any, error) {
	query := deviceQuery{ID: r.text("id"), State: r.text("state"), Limit: r.limit(), Cursor: r.text("cursor"), Labels: map[string]string{}}
	for _, label := range r.URL.Query()["label"] {
		key, value, ok := strings.Cut(label, "=")
		if !ok {
			return nil, refusef(http.StatusBadRequest, "write the label %.80q as KEY=VALUE", label)
		}
		query.Labels[key] = value
	}
	return a.devices(r.Context(), r.text("kind"), query)
}
