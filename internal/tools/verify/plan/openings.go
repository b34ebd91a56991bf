package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/internal/tools/verify/report"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// maxListed keeps the list of one kind readable.
const maxListed = 20

// A finder names one kind of opening in a service. Its message is empty if the service has none of that kind.
type finder func(*rules.Service) (kind, message string)

// Openings returns what the policy leaves open by design. It reads every service, even those that are not sampled.
func (p *Plan) Openings() []report.Opening {
	finders := []finder{
		p.findWildcard, p.findWritable, p.findOpaque, p.unguardedFlow(), p.findMetadata, findFollowedRedirects,
		findForeignCredentials, findPlaintext,
	}
	byKind := map[string][]report.Opening{}
	for _, s := range p.FullPolicy.Services() {
		for _, find := range finders {
			kind, message := find(s)
			if message == "" {
				continue
			}
			opening := report.Opening{Kind: kind, Service: s.Name(), Message: "service " + s.Name() + " " + message}
			byKind[kind] = append(byKind[kind], opening)
		}
	}
	var openings []report.Opening
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		found := byKind[kind]
		openings = append(openings, found[:min(len(found), maxListed)]...)
		if more := len(found) - maxListed; more > 0 {
			message := fmt.Sprintf("and so do %d more services", more)
			openings = append(openings, report.Opening{Kind: kind, Message: message})
		}
	}
	if len(p.Services) > 0 && p.FullPolicy.Limits().Upload == 0 {
		openings = append(openings, report.Opening{
			Kind:    "no upload limit",
			Message: "any allowed request can carry data in its URL and headers, and no limits.upload bounds how much",
		})
	}
	return openings
}

// listFirstFew joins the first few items.
func listFirstFew(items []string) string {
	const most = 3
	if len(items) > most {
		return fmt.Sprintf("%s and others", strings.Join(items[:most], ", "))
	}
	return strings.Join(items, ", ")
}

// allowsAnything reports whether the service lets any traffic through.
func (t serviceText) allowsAnything() bool {
	return t.Protocol.IsRelayed() || len(t.Allow)+len(t.Ask) > 0
}

// wildcards lists the hosts with a wildcard, if the service lets any traffic through.
func (t serviceText) wildcards() []string {
	if !t.allowsAnything() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.Hosts), func(host string) bool { return !strings.Contains(host, "*") })
}

// writes lists the rules that let a body out without approval.
func (t serviceText) writes() (found []string) {
	for _, r := range t.Allow {
		words := strings.Fields(r.Rule)
		onlyReads := !slices.ContainsFunc(strings.Split(words[0], ","), func(method string) bool {
			return method != "GET" && method != "HEAD" && method != "OPTIONS"
		})
		if phrase, ok := phraseOf(words); ok {
			onlyReads = !writes(phrase)
		}
		if !onlyReads {
			found = append(found, r.Rule)
		}
	}
	return found
}

// writes reports whether a rule on operations lets a change out.
func writes(rule protocol.Phrase) bool {
	if c, onConnection := table.Of(rule.Verb).(protocol.Connection); onConnection {
		return c.Writes(rule.Verb, rule.Names)
	}
	return !table.Traits(rule.Verb).OnlyReads
}

func (p *Plan) findWildcard(s *rules.Service) (kind, message string) {
	if hosts := p.document.Services[s.Name()].wildcards(); len(hosts) > 0 {
		const format = "has %s: the sandbox picks the name, and whoever runs that host or its name server sees it"
		message = fmt.Sprintf(format, listFirstFew(hosts))
	}
	return "wildcard", message
}

func (p *Plan) findWritable(s *rules.Service) (kind, message string) {
	if text := p.document.Services[s.Name()]; len(text.writes()) > 0 {
		what := "a request body"
		if text.Protocol.HasOperations() {
			what = "writes"
		}
		message = fmt.Sprintf("allows %s to %s by %s without approval", what, listFirstFew(text.Hosts),
			listFirstFew(text.writes()))
	}
	return "writable host", message
}

func (p *Plan) findOpaque(s *rules.Service) (kind, message string) {
	if s.Protocol().IsRelayed() {
		hosts := listFirstFew(p.document.Services[s.Name()].Hosts)
		message = fmt.Sprintf("passes %s to %s uninspected: only the address is checked", s.Protocol(), hosts)
	}
	return "unread protocol", message
}

// isPrivate reports whether a service may answer with data that is not public. A model does not count, since it
// only answers what it was told.
func (p *Plan) isPrivate(s *rules.Service) bool {
	text := p.document.Services[s.Name()]
	if !text.allowsAnything() || s.Meter() != "" {
		return false
	}
	hasPrivateHost := slices.ContainsFunc(text.Hosts, p.isPrivateAddress)
	return s.HasCredential() || s.HasDial() || len(text.Networks) > 0 || hasPrivateHost
}

func (p *Plan) isPrivateAddress(pattern string) bool {
	dest, _ := sampleDestination(pattern)
	addr, isAddress := dest.Host.Addr()
	return isAddress && addr.IsPrivate()
}

// An outboundService is a service of the operator's file through which data can leave. A preset may expand it into
// several.
type outboundService struct {
	name    string               // in the file
	parts   []string             // the names after expansion
	sources []credentials.Source // of its credential, if it has one
}

func (p *Plan) outboundServices() (all []outboundService) {
	indexOf := map[string]int{}
	for _, s := range p.FullPolicy.Services() {
		text := p.document.Services[s.Name()]
		if !text.Protocol.IsRelayed() && len(text.writes()) == 0 && len(text.wildcards()) == 0 {
			continue
		}
		name := p.nameInFile(s)
		if _, known := indexOf[name]; !known {
			indexOf[name] = len(all)
			all = append(all, outboundService{name: name})
		}
		o := &all[indexOf[name]]
		o.parts = append(o.parts, s.Name())
		if s.HasCredential() {
			o.sources = sourcesOf(s)
		}
	}
	return all
}

func sourcesOf(s *rules.Service) (sources []credentials.Source) {
	for _, c := range s.Credentials() {
		sources = append(sources, c.Source)
	}
	return sources
}

// nameInFile returns the name by which the operator's file, and so its flows, know a service.
func (p *Plan) nameInFile(s *rules.Service) string { return cmp.Or(p.writtenAs[s.Name()], s.Name()) }

// unguardedFlow returns a finder of private services whose data no flow keeps from an outbound service. The finder
// reports each service of the file once.
func (p *Plan) unguardedFlow() finder {
	outboundServices := p.outboundServices()
	done := map[string]bool{}
	return func(s *rules.Service) (kind, message string) {
		name := p.nameInFile(s)
		if done[name] || !p.isPrivate(s) {
			return "", ""
		}
		done[name] = true
		own := sourcesOf(s)
		var open []string
		for _, o := range outboundServices {
			guarded := slices.ContainsFunc(p.FullPolicy.Flows(), func(f rules.Flow) bool {
				return FlowApplies(f, s.Name(), o.parts[0])
			})
			sameAccount := len(own) > 0 && slices.Equal(o.sources, own)
			if o.name != name && !guarded && !sameAccount {
				open = append(open, o.name)
				if len(open) > maxListed {
					break
				}
			}
		}
		if open != nil {
			const format = "may answer with private data, and no flow keeps that from %s; " +
				"add {after: [%s], to: [%s], then: ask}"
			message = fmt.Sprintf(format, listFirstFew(open), name, open[0])
			if slices.Contains(p.unwritten, name) || slices.Contains(p.unwritten, open[0]) {
				message += ", once both are written under services"
			}
		}
		return "no flow", message
	}
}

// FlowApplies reports whether a flow governs requests to the service to, once the service after has answered.
func FlowApplies(f rules.Flow, after, to string) bool {
	byWildcard := slices.Contains(f.After, "*") && !slices.Contains(f.To, after)
	return f.Guards(to) && (slices.Contains(f.After, after) || byWildcard)
}

func (p *Plan) findMetadata(s *rules.Service) (kind, message string) {
	text := p.document.Services[s.Name()]
	dial, _ := netip.ParseAddrPort(text.Dial) // A name, or no dial, matches no address.
	for _, addr := range Metadata() {
		reaches := dial.Addr() == addr || (!s.HasDial() && s.Reaches(rules.HostOf(addr), addr))
		if text.allowsAnything() && reaches {
			return "cloud metadata", fmt.Sprintf("may reach %s, where a cloud serves the machine's credentials", addr)
		}
	}
	return "", ""
}

func findFollowedRedirects(s *rules.Service) (kind, message string) {
	if s.Redirects() == rules.FollowRedirects {
		message = "has its redirects followed to any public host, so an open redirect there carries data to anyone"
	}
	return "followed redirects", message
}

func findForeignCredentials(s *rules.Service) (kind, message string) {
	if s.AllowsForeign() {
		message = "lets the sandbox use a key of its own, and so another account"
	}
	return "foreign credentials", message
}

func findPlaintext(s *rules.Service) (kind, message string) {
	if slices.ContainsFunc(s.Credentials(), func(c credentials.Credential) bool { return c.AllowPlaintext }) {
		message = "may send its secret without TLS"
	}
	return "plaintext", message
}
