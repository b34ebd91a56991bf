package task

import (
	"net/netip"
	"strings"

	"github.com/exeat/exeat/dns"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// A dnsTask is a task as the resolver sees it. It implements [dns.Task], which describes each method.
type dnsTask struct{ *Task }

// The resolver looks for these interfaces at run time.
var (
	_ dns.ConnectionCounter = dnsTask{}
	_ dns.Attended          = dnsTask{}
)

// DNS returns what a resolver needs to answer the task's sandbox.
func (t *Task) DNS() dns.Task { return dnsTask{t} }

func (t dnsTask) StandIn(host rules.Host) (netip.Addr, bool) {
	return t.standIns.assign(t.Policy(), host)
}

func (t dnsTask) ScreenName(name string) error { return t.broker.ScreenName(name) }

func (t dnsTask) ReserveConnection() (release func(), err error) {
	return t.session.ReserveConnection()
}

func (t dnsTask) BeginQuery(l *dns.Lookup) error {
	if err := t.checkMayServe(); err != nil {
		return err
	}
	l.ID = audit.NewID()
	return t.recorder.begin(recordOfLookup(*l), false)
}

// RecordLookup records a look-up. One that comes from a search list costs nothing of the budget for refusals.
func (t dnsTask) RecordLookup(l dns.Lookup) {
	r := recordOfLookup(l)
	if l.IsDeferred {
		t.recorder.reportDeferred(r)
		return
	}
	isSearch := r.Reason == rules.HostNotAllowed && t.extendsAllowedName(l.Name)
	if isSearch {
		counted := t.recorder.countRepeat(r)
		if counted {
			return
		}
	} else {
		t.countRefusal(new(rules.Request), &l.Verdict)
		t.queueLookup(l, r)
	}
	t.recorder.report(&r, new(rules.Request))
}

// extendsAllowedName reports whether name is an allowed name with more labels after it.
func (t dnsTask) extendsAllowedName(name string) bool {
	for end := strings.LastIndexByte(name, '.'); end > 0; end = strings.LastIndexByte(name[:end], '.') {
		if host, err := rules.ParseHost(name[:end]); err == nil && t.Policy().Resolve(host).Allowed() {
			return true
		}
	}
	return false
}

func recordOfLookup(l dns.Lookup) audit.Record {
	r := audit.Record{ID: l.ID, Kind: audit.DNS, Host: l.Name, Operation: l.Type}
	r.SetVerdict(l.Verdict)
	return r
}
