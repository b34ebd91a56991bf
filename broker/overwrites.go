package broker

import (
	"net/http"
	"sync"

	"github.com/exeat/exeat/rules"
)

// An Overwrite says that a response was changed to keep a secret from the sandbox.
type Overwrite struct {
	Destination  rules.Destination
	Protocol     rules.Protocol // empty for HTTP
	Service      string
	Method, Path string
	// Field is set if the secret was known by the name of its field, and is no credential's.
	Field string
	Count uint64
}

// An overwriteLog reports the overwrites in one response. The first of each secret is reported
// before the sandbox gets those bytes. Further ones are counted until the response ends, so that a
// large download cannot flood the audit log.
type overwriteLog struct {
	broker  *Broker
	service *rules.Service
	dest    rules.Destination
	request *http.Request // nil on a connection that is not HTTP

	mu      sync.Mutex
	further map[overwritten]uint64
}

// overwritten names a credential or a field.
type overwritten struct{ credential, field string }

func (l *overwriteLog) addSecret(credential string) { l.add(overwritten{credential: credential}) }

func (l *overwriteLog) addField(field string) { l.add(overwritten{field: field}) }

func (l *overwriteLog) add(what overwritten) {
	l.mu.Lock()
	count, isFurther := l.further[what]
	if isFurther {
		count++
	} else if l.further == nil {
		l.further = map[overwritten]uint64{}
	}
	l.further[what] = count
	l.mu.Unlock()
	if !isFurther {
		l.report(what, 1)
	}
}

// flush reports the overwrites that have only been counted.
func (l *overwriteLog) flush() {
	l.mu.Lock()
	further := l.further
	l.further = nil
	l.mu.Unlock()
	for what, count := range further {
		if count > 0 {
			l.report(what, count)
		}
	}
}

func (l *overwriteLog) report(what overwritten, count uint64) {
	o := Overwrite{Destination: l.dest, Service: l.service.Name(), Field: what.field, Count: count}
	if l.request == nil {
		o.Protocol = l.service.Protocol()
	} else {
		o.Destination = l.answeredBy()
		o.Method = l.request.Method
		o.Path = maskedPath(l.service, l.request)
	}
	l.broker.record(Event{Operation: Scrub, Credential: what.credential, Overwrite: o})
}

// answeredBy returns where the response came from. After a followed redirect, that is not dest.
func (l *overwriteLog) answeredBy() rules.Destination {
	if !isFollowed(l.request) {
		return l.dest
	}
	hop, err := rules.ParseDestination(l.request.Host, l.request.URL.Scheme == "https")
	if err != nil {
		return l.dest
	}
	return hop
}

// isFollowed reports whether the gateway made r by itself, to follow a redirect.
func isFollowed(r *http.Request) bool { return r.Response != nil }
