package listen

import "github.com/weft-mcp/weft/internal/memory"

// ConnectionBytes is about what an open connection costs, in stacks and buffers.
const ConnectionBytes = 48 << 10

// Limits say how many connections each port of an edge may have.
type Limits struct{ HTTP, Bus, MQTT int }

// NewLimits divides the process's descriptors among its ports. Some stay free, since the
// store fails when it cannot open a file, and each hosted process needs a few.
func NewLimits(hasBus, hasMQTT bool) Limits {
	return divide(descriptors(), memory.Limit(), hasBus, hasMQTT)
}

func divide(descriptors, memory int, hasBus, hasMQTT bool) Limits {
	all := descriptors - min(descriptors/2, max(2048, descriptors/8))
	var limits Limits
	if hasBus {
		limits.Bus = max(all/8, min(all/4, 256))
	}
	if hasMQTT {
		limits.MQTT = (all - limits.Bus) * 2 / 3
	}
	limits.HTTP = all - limits.Bus - limits.MQTT
	affordable := memory / 2 / ConnectionBytes
	return Limits{min(limits.HTTP, affordable), min(limits.Bus, affordable), min(limits.MQTT, affordable)}
}
