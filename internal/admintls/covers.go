package admintls

// Covers reports whether the certificate in use is good for a host name.
func (m *Manager) Covers(host string) bool {
	current := m.current.Load()
	return current != nil && current.Leaf.VerifyHostname(host) == nil
}
