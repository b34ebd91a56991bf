// Package metrics counts what a gateway does, for Prometheus. No label takes its
// value from a sandbox: each is a constant of this program, or a service's name in a policy.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// maxScrapes bounds the work that unauthenticated clients can ask for at once.
const maxScrapes = 4

// Metrics is an [audit.Sink] that counts one gateway's records, and the handler that serves the counts.
type Metrics struct {
	http.Handler
	verdicts    *prometheus.CounterVec
	bytes       *prometheus.CounterVec
	tokens      *prometheus.CounterVec
	tasks       *prometheus.CounterVec
	leases      *prometheus.CounterVec
	approvals   *prometheus.CounterVec
	alerts      *prometheus.CounterVec
	adminEvents *prometheus.CounterVec
	durations   *prometheus.HistogramVec
	waits       prometheus.Histogram
}

// Open returns [Metrics] as a sink. It returns a nil sink if status is nil.
func Open(status func() api.Status) audit.Sink {
	if status == nil {
		return nil
	}
	return New(status)
}

// New returns metrics with a registry of their own. It calls status for each scrape.
func New(status func() api.Status) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		gauges{status},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &Metrics{
		Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}),
		verdicts: counter("exeat_verdicts_total",
			"Requests, connections, queries and packets that were judged.", "kind", "service", "verdict", "reason"),
		bytes: counter("exeat_bytes_total",
			"Bytes of bodies and connections, counted when each is over.", "service", "direction"),
		tokens: counter("exeat_model_tokens_total",
			"Tokens that meters have read or estimated, counted when each request is over.", "service"),
		tasks:       counter("exeat_task_events_total", "Starts, ends and other changes of tasks.", "operation"),
		leases:      counter("exeat_lease_events_total", "Fetches and revocations of secrets.", "operation", "outcome"),
		approvals:   counter("exeat_approval_events_total", "Steps in the lives of approvals.", "operation"),
		alerts:      counter("exeat_alerts_total", "Alert records.", "reason"),
		adminEvents: counter("exeat_admin_events_total", "Orders that were given or refused.", "operation", "outcome"),
		durations: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "exeat_request_duration_seconds",
			Help:    "Time from an allowed request's arrival to the end of its response.",
			Buckets: []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 10, 60, 600},
		}, []string{"service"}),
		waits: with.NewHistogram(prometheus.HistogramOpts{
			Name:    "exeat_approval_wait_seconds",
			Help:    "Time from a question to its answer.",
			Buckets: []float64{1, 5, 15, 30, 60, 120, 300, 600, 1800},
		}),
	}
	// Alerts watch these for an increase, which Prometheus cannot see in a series that starts at 1.
	m.adminEvents.WithLabelValues(audit.Unauthenticated, "failed")
	m.adminEvents.WithLabelValues(audit.QuotaReached, "ok")
	m.verdicts.WithLabelValues(string(audit.HTTP), "", rules.Deny.String(), string(rules.InternalError))
	return m
}

// Close implements [audit.Sink]. There is nothing to deliver.
func (*Metrics) Close(context.Context) {}

// Observe implements [audit.Sink].
func (m *Metrics) Observe(r audit.Record) {
	outcome := "ok"
	if r.Reason != "" || r.Verdict == "deny" {
		outcome = "failed"
	}
	events := float64(max(r.Count, 1))
	switch r.Kind {
	case audit.Task:
		m.tasks.WithLabelValues(r.Operation).Inc()
	case audit.Lease:
		m.leases.WithLabelValues(r.Operation, outcome).Add(events)
	case audit.Admin:
		m.adminEvents.WithLabelValues(r.Operation, outcome).Add(events)
	case audit.Alert:
		m.alerts.WithLabelValues(string(r.Reason)).Add(events)
	case audit.HTTP, audit.TCP, audit.DNS, audit.Packet, audit.Signature:
		if r.Phase != audit.Attempt {
			m.countTraffic(r)
		}
	}
}

func (m *Metrics) countTraffic(r audit.Record) {
	events := float64(max(r.Count, 1))
	m.verdicts.WithLabelValues(string(r.Kind), r.Service, r.Verdict, string(r.Reason)).Add(events)
	if r.Sent > 0 {
		m.bytes.WithLabelValues(r.Service, "upload").Add(float64(r.Sent))
	}
	if r.Received > 0 {
		m.bytes.WithLabelValues(r.Service, "download").Add(float64(r.Received))
	}
	if r.ModelTokens > 0 {
		m.tokens.WithLabelValues(r.Service).Add(float64(r.ModelTokens))
	}
	// A request that waited for approval is left out, since that wait has a metric of its own.
	if r.Kind == audit.HTTP && r.Verdict == "allow" && r.Approval == "" && r.Count == 0 {
		m.durations.WithLabelValues(r.Service).Observe(r.MS / 1000)
	}
}

// ObserveApproval counts a change to an approval.
func (m *Metrics) ObserveApproval(c approval.Change) {
	m.approvals.WithLabelValues(c.Operation).Inc()
	if s := c.Summary; s.State == approval.Approved || s.State == approval.Rejected {
		m.waits.Observe(time.Since(s.Asked).Seconds())
	}
}
