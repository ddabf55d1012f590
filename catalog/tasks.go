package catalog

// Queues reports whether tasks can wait for the service, which then stays listed with no instance.
func (m *Manifest) Queues() bool {
	for _, mode := range m.Tasks {
		if mode.IsImmediate() {
			return true
		}
	}
	return false
}
