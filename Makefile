.DEFAULT_GOAL := build
.PHONY: build demo test race interop chaos lint bench release reference

build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

demo: build
	@go build -o bin/ ./examples/service ./examples/iot ./internal/demo
	@exec bin/demo

# Tests mostly wait for other processes, so more run at once than there are cores.
test:
	go test -parallel 8 ./...

race:
	go test -race -parallel 4 -timeout 30m ./...

# Needs Chromium, and Node 22 or later.
interop: node_modules/.package-lock.json
	go test -tags interop -run '^TestInterop' -timeout 20m ./...

# To fill disks it mounts some, in a namespace of its own. Where there is none: make chaos UNSHARE= CHAOS=-disks=false
UNSHARE ?= unshare -Urm
chaos:
	go test -tags chaos -exec '$(UNSHARE)' -v -count 1 -run '^TestChaos' -timeout 60m ./test/chaos -args $(CHAOS)

lint: node_modules/.package-lock.json
	go vet -tags interop,chaos ./...
	golangci-lint run
	npx eslint .
	npx tsc
	npx tsc --project internal/edge/console

bench: build
	go build -o bin/ ./test/bench ./examples/iot
	bin/bench $(BENCH)

# VERSION defaults to git's. PLATFORMS, such as "linux/amd64 darwin/arm64", defaults to all.
release:
	go run ./internal/release $(if $(VERSION),-version '$(VERSION)') $(if $(PLATFORMS),-platforms '$(PLATFORMS)') $(if $(DIST),-out '$(DIST)')

# Rewrites docs/reference.md from the flags and keys in the code.
reference:
	UPDATE_REFERENCE=1 go test -p 1 -count 1 -run '^TestReference$$' ./cmd/... ./internal/policy ./internal/host/servers/config

node_modules/.package-lock.json: package-lock.json
	npm ci
