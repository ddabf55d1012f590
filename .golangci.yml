version: "2"
run:
  build-tags: [interop, chaos]
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    misspell:
      ignore-rules: [mosquitto]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # MCP deprecates roots, sampling and logging, but the fabric must still carry them.
      - linters: [staticcheck]
        text: "SA1019: .*(SEP-2577|deprecated as of protocol version)"
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/weft-mcp/weft]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
