package task

import (
	"net/netip"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// Attended reports whether a person is at the task's terminal, and can answer refusals and approvals there.
func (t *Task) Attended() bool { return t.config.Attended != nil && t.config.Attended() }

// StandInForRefused gives no address to a name that a search list has made of an allowed one, since the client
// must go on to that. It leaves half of the stand-ins to allowed names.
func (t dnsTask) StandInForRefused(host rules.Host) (netip.Addr, bool) {
	if !t.Attended() || t.extendsAllowedName(host.String()) {
		return netip.Addr{}, false
	}
	t.standIns.mu.Lock()
	isFull := len(t.standIns.byHost) >= maxStandIns/2
	t.standIns.mu.Unlock()
	if isFull {
		return netip.Addr{}, false
	}
	return t.StandIn(host)
}

// reportDeferred records a refused look-up that was answered. The refusal that counts, and that the user is shown,
// is that of the connection which follows.
func (rec *recorder) reportDeferred(r audit.Record) {
	r.Message += "; the name leads to the gateway, which refuses the connection"
	rec.refusals.Pace(rec.ctx, func(tooFast bool) {
		counted := rec.refusals.Aggregate(&r, tooFast)
		if !counted {
			rec.writeBestEffort(r)
		}
	})
}
