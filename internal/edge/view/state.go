package view

import (
	"fmt"
	"hash/fnv"

	"github.com/weft-mcp/weft/protocol"
)

// ListState sums up the tools, prompts and resources of a view.
type ListState struct {
	// Hashes are alike on every edge, so a client that was away can be told what it missed.
	Hashes [3]uint64
	// Announced grows when a server says that a list has changed. It counts on this edge alone.
	Announced [3]uint64
}

const stateFormat = "lists.%x.%x.%x"

func (s ListState) String() string {
	return fmt.Sprintf(stateFormat, s.Hashes[0], s.Hashes[1], s.Hashes[2])
}

// ParseListState reads the state at the start of an event id.
func ParseListState(text string) (s ListState, ok bool) {
	_, err := fmt.Sscanf(text, stateFormat, &s.Hashes[0], &s.Hashes[1], &s.Hashes[2])
	return s, err == nil
}

// State leaves out the lists that are a caller's own, whose changes come as events.
func (v View) State() ListState {
	return cached(v, "state", func(v View) (state ListState) {
		for _, service := range v.services() {
			for kind, list := range service.Manifest.Listings[v.era].Lists {
				kind = min(kind, int(protocol.Resources)) // Templates change along with resources.
				state.Announced[kind] = max(state.Announced[kind], service.Announced[kind])
				for _, entry := range list.Entries {
					if v.permitsEntry(entry) {
						state.Hashes[kind] += entry.Hash + hashOf(v.show(entry).edit) + hashOf(v.hiddenPages(entry))
					}
				}
			}
		}
		state.Hashes[protocol.Tools] += hashOf(v.Compression())
		return state
	})
}

// hashOf is alike on every edge, and 0 for a zero value.
func hashOf[T comparable](value T) uint64 {
	if value == *new(T) {
		return 0
	}
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, value)
	return hash.Sum64()
}
