package protocol

import (
	"fmt"
	"regexp"
)

// DefaultDevicePrefix is what the MQTT topics of devices start with.
const DefaultDevicePrefix = "mcp/dev"

var (
	deviceID     = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9_.:@-]{0,127}$`)
	devicePrefix = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9_.:@-]*(/[A-Za-z0-9_-][A-Za-z0-9_.:@-]*)*$`)
)

// CheckDeviceID fails for an id that is not safe in a topic, a subject and a URI.
func CheckDeviceID(id string) error {
	if !deviceID.MatchString(id) {
		return fmt.Errorf(`invalid device id %.60q: use 1 to 128 letters, digits and "-_.:@", and start with none of ".:@"`, id)
	}
	return nil
}

// CheckDevicePrefix fails for a prefix that has a wildcard, an empty level or a reserved one.
func CheckDevicePrefix(prefix string) error {
	if !devicePrefix.MatchString(prefix) {
		return fmt.Errorf(`invalid topic prefix %.60q: use levels of letters, digits and "-_.:@" with "/" between them, such as %q`, prefix, DefaultDevicePrefix)
	}
	return nil
}
