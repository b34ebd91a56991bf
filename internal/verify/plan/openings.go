package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/verify/report"
	"github.com/exeat/exeat/rules"
)

// maxListed keeps the list of one kind readable.
const maxListed = 20

// Openings names what the policy leaves open by design. It reads every service, also those that are not sampled.
func (p *Plan) Openings() []report.Opening {
	var all []report.Opening
	for _, s := range p.Limited.Services() {
		for _, find := range []func(*rules.Service) (kind, message string){p.wildcard, p.writable, p.unread, p.unguardedFlow, p.metadata, follows, foreign, plaintext} {
			if kind, message := find(s); message != "" {
				all = append(all, report.Opening{Kind: kind, Service: s.Name(), Message: "service " + s.Name() + " " + message})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b report.Opening) int { return strings.Compare(a.Kind, b.Kind) })
	var openings []report.Opening
	for len(all) > 0 {
		n := slices.IndexFunc(all, func(o report.Opening) bool { return o.Kind != all[0].Kind })
		if n < 0 {
			n = len(all)
		}
		if openings = append(openings, all[:min(n, maxListed)]...); n > maxListed {
			openings = append(openings, report.Opening{Kind: all[0].Kind, Message: fmt.Sprintf("and so do %d more services", n-maxListed)})
		}
		all = all[n:]
	}
	if len(p.Services) > 0 && p.Limited.Limits().Upload == 0 {
		openings = append(openings, report.Opening{Kind: "no upload limit", Message: "any allowed request can carry data in its URL and headers, and no limits.upload bounds how much"})
	}
	return openings
}

func some(items []string) string {
	const most = 3
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

func (t serviceText) opens() bool { return t.Protocol != "" || len(t.Allow)+len(t.Ask) > 0 }

func (t serviceText) wildcards() []string {
	return slices.DeleteFunc(slices.Clone(t.Hosts), func(host string) bool { return !strings.HasPrefix(host, "*") || !t.opens() })
}

// writes lists the rules that let a body out unasked.
func (t serviceText) writes() (found []string) {
	for _, r := range t.Allow {
		words := strings.Fields(r.Rule)
		reads := !slices.ContainsFunc(strings.Split(words[0], ","), func(m string) bool { return m != "GET" && m != "HEAD" && m != "OPTIONS" })
		if !reads && !strings.HasPrefix(r.Rule, "git fetch ") && (words[0] != "graphql" || words[2] != "query") {
			found = append(found, r.Rule)
		}
	}
	return found
}

func (p *Plan) wildcard(s *rules.Service) (kind, message string) {
	if hosts := p.document.Services[s.Name()].wildcards(); len(hosts) > 0 {
		message = fmt.Sprintf("has %s: the sandbox picks the name, and whoever runs that host or its name server hears it", some(hosts))
	}
	return "wildcard", message
}

func (p *Plan) writable(s *rules.Service) (kind, message string) {
	if text := p.document.Services[s.Name()]; len(text.writes()) > 0 {
		message = fmt.Sprintf("lets any data go to %s by %s", some(text.Hosts), some(text.writes()))
	}
	return "writable host", message
}

func (p *Plan) unread(s *rules.Service) (kind, message string) {
	if s.Protocol() != rules.HTTP {
		message = fmt.Sprintf("passes %s to %s unread: only the address is checked", s.Protocol(), some(p.document.Services[s.Name()].Hosts))
	}
	return "unread protocol", message
}

// isPrivate is true of a service whose answers may not be public. A model only answers what it was told.
func (p *Plan) isPrivate(s *rules.Service) bool {
	text := p.document.Services[s.Name()]
	return text.opens() && s.Meter() == "" && (s.HasCredential() || s.HasDial() || len(text.Networks) > 0 || slices.ContainsFunc(text.Hosts, p.isPrivateAddress))
}

func (p *Plan) isPrivateAddress(pattern string) bool {
	place, _ := placeOf(pattern)
	addr, isAddress := place.Host.Addr()
	return isAddress && addr.IsPrivate()
}

func (p *Plan) unguardedFlow(s *rules.Service) (kind, message string) {
	if !p.isPrivate(s) {
		return "", ""
	}
	var outlets []string
	own, _ := s.Credential()
	for _, other := range p.Limited.Services() {
		text := p.document.Services[other.Name()]
		if theirs, ok := other.Credential(); other == s || ok && theirs.Source == own.Source {
			continue
		}
		guarded := slices.ContainsFunc(p.Limited.Flows(), func(f rules.Flow) bool { return Binds(f, s.Name(), other.Name()) })
		if !guarded && (text.Protocol != "" || len(text.writes())+len(text.wildcards()) > 0) {
			outlets = append(outlets, other.Name())
		}
	}
	if outlets != nil {
		message = fmt.Sprintf("may answer with private data, and no flow keeps that from %s; add {after: [%s], to: [%s], then: ask}", some(outlets), s.Name(), outlets[0])
	}
	return "no flow", message
}

// Binds reports whether a flow is on requests to one service once another has answered.
func Binds(f rules.Flow, after, to string) bool {
	return f.Guards(to) && (slices.Contains(f.After, after) || slices.Contains(f.After, "*") && !slices.Contains(f.To, after))
}

func (p *Plan) metadata(s *rules.Service) (kind, message string) {
	text := p.document.Services[s.Name()]
	dial, _ := netip.ParseAddrPort(text.Dial)
	for _, addr := range Metadata() {
		if text.opens() && (dial.Addr() == addr || !s.HasDial() && s.Reaches(rules.HostOf(addr), addr)) {
			return "cloud metadata", fmt.Sprintf("may reach %s, where a cloud serves the machine's credentials", addr)
		}
	}
	return "", ""
}

func follows(s *rules.Service) (kind, message string) {
	if s.Redirects() == rules.FollowRedirects {
		message = "has its redirects followed to any public host, so an open redirect there carries data to anyone"
	}
	return "followed redirects", message
}

func foreign(s *rules.Service) (kind, message string) {
	if s.AllowsForeign() {
		message = "lets the sandbox use a key of its own, and so another account"
	}
	return "foreign credentials", message
}

func plaintext(s *rules.Service) (kind, message string) {
	if c, _ := s.Credential(); c.AllowPlaintext {
		message = "may send its secret without TLS"
	}
	return "plaintext", message
}
