package summary

import (
	"net"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/dns"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// This file turns a client's look-ups into the hosts that it wanted.

// searchListTime is how soon a resolver comes to the bare name after its search list.
const searchListTime = time.Second

// addFound notes a look-up that was answered. It forgets the refused names that a search list made of its name.
func (s *Summary) addFound(r audit.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Service != "" && r.Operation == "A" {
		s.lastFound = r.Host
	}
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool {
		isRecent := time.Since(e.last) < searchListTime
		return isRecent && e.record.Kind == audit.DNS && strings.HasPrefix(e.record.Host, r.Host+".")
	})
}

// asHostLookup rewrites a question about a host's web server as a look-up of the host, with its port if the
// question has one. No rule for the question's own name would open the server.
func asHostLookup(r audit.Record) audit.Record {
	if r.Kind != audit.DNS || r.Reason != rules.HostNotAllowed {
		return r
	}
	host, port, isWebQuestion := dns.WebServerIn(r.Host, r.Operation)
	if !isWebQuestion {
		return r
	}
	r.Message = strings.Replace(r.Message, r.Host, host, 1)
	r.Host = host
	r.Operation = "A"
	if port != "" {
		r.Host = net.JoinHostPort(host, port)
	}
	return r
}

// isSaidBetter reports whether e is a look-up, and another entry says more of what the client wanted there: a port,
// or a request to that port. It needs s.mu.
func (s *Summary) isSaidBetter(e *entry) bool {
	return e.record.Kind == audit.DNS && slices.ContainsFunc(s.entries, func(other *entry) bool {
		if other.record.Kind == audit.DNS {
			return strings.HasPrefix(other.record.Host, e.record.Host+":")
		}
		return other.wanted.HostPort() == e.record.Host
	})
}

// hostOf returns the host that a connection was for, and whether that is a guess. Most names resolve to one
// address, so a connection that names no host is taken to be for the latest look-up. It needs s.mu.
func (s *Summary) hostOf(r audit.Record) (host string, isGuess bool) {
	if r.Kind == audit.TCP && r.Host == "" && r.Address == rules.EnclosedGateway().String() {
		return s.lastFound, s.lastFound != ""
	}
	return r.Host, false
}
