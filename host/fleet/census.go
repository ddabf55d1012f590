package fleet

// CountDevices implements host.DeviceCounter.
func (f *fleet) CountDevices() (reachable, all int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, d := range f.members {
		if d.state == online {
			reachable++
		}
	}
	return reachable, len(f.members)
}
