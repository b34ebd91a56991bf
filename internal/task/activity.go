package task

import (
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// An Activity follows what a task does. Its methods run on the request path, and must not block. The text that
// they get has the sandbox's placeholders in it, and is not safe to show.
type Activity interface {
	proxy.Excerpter
	// AddRequest is called when a request or a connection is over.
	AddRequest(proxy.Event)
	// AddUsage is called with each charge for a model's tokens.
	AddUsage(rules.Usage)
	// AddSignature is called for each commit or tag that the key with that fingerprint signs.
	AddSignature(key string)
}

// The proxy looks for this interface at run time.
var _ proxy.Excerpter = proxyTask{}

func (t proxyTask) WantsExcerpt(r rules.Request, v rules.Verdict) bool {
	return t.config.Activity != nil && t.config.Activity.WantsExcerpt(r, v)
}

func (m *meter) Consume(u rules.Usage) {
	m.Meter.Consume(u)
	if m.activity != nil {
		m.activity.AddUsage(u)
	}
}
