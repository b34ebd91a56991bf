package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/exeat/exeat/internal/admin/api"
)

// gauges is a collector that reads all gauges from one status, so that they agree with each other
// and with exeat status.
type gauges struct{ status func() api.Status }

// Describe implements [prometheus.Collector]. It names no metric, since some come and go.
func (gauges) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (g gauges) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value)
	}
	count := func(name, help string, n int) { gauge(name, help, float64(n), nil) }
	flag := func(name, help string, set bool) {
		value := 0
		if set {
			value = 1
		}
		count(name, help, value)
	}

	s := g.status()
	gauge("exeat_build_info", "Always 1.", 1, prometheus.Labels{"version": s.Version, "mode": s.Mode})
	flag("exeat_ready", "Whether the gateway lets traffic through.", s.Ready)
	flag("exeat_killed", "Whether the kill switch is on.", s.Switch.Killed)
	count("exeat_tasks", "Running tasks.", s.Tasks)
	count("exeat_connections", "Open connections from sandboxes.", s.Connections)
	count("exeat_leases", "Secrets that are held for tasks.", s.Leases)
	count("exeat_approvals_waiting", "Approvals that wait for an answer.", s.Approvals)
	count("exeat_revocations_pending", "Leases of ended tasks that are not revoked yet.", s.Revocations)
	if s.Vault != "" {
		flag("exeat_vault_up", "Whether Vault answers, is unsealed and accepts the login.", s.Vault == api.VaultUp)
	}
	for name, end := range map[string]time.Time{"ca": s.CAExpires, "admin": s.AdminExpires} {
		if !end.IsZero() {
			gauge("exeat_certificate_expiry_timestamp_seconds", "When a certificate of the gateway's expires.",
				float64(end.Unix()), prometheus.Labels{"certificate": name})
		}
	}
}
