package rules

import (
	"slices"

	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// maxConflicts bounds those that are reported for one host and port, since each takes a
// search of all the services there.
const maxConflicts = 20

// checkConflicts compares the services of each host, since their order must never decide. A host
// that only the template has was checked with the file.
func (b binder) checkConflicts(index *hostIndex) {
	for _, entries := range index.Extended() {
		if len(entries) < 2 {
			continue
		}
		for _, onPort := range groupBy(entries, portClass) {
			b.checkSoleService(onPort)
			others := slices.DeleteFunc(onPort, hasOperations)
			if len(others) > 1 {
				b.checkProtocols(others)
				b.checkRoutes(others)
			}
		}
	}
}

// portClass returns a number that is the same for any two entries that share a port.
func portClass(e hostEntry) uint16 {
	if e.Port == hostmatch.DefaultPort(true) || e.Port == hostmatch.DefaultPort(false) {
		return 0
	}
	return e.Port
}

// groupBy groups entries by a key. It keeps the order, of the groups and within each.
func groupBy[K comparable](entries []hostEntry, key func(hostEntry) K) (groups [][]hostEntry) {
	indexes := map[K]int{}
	for _, e := range entries {
		i, known := indexes[key(e)]
		if !known {
			i = len(groups)
			groups = append(groups, nil)
			indexes[key(e)] = i
		}
		groups[i] = append(groups[i], e)
	}
	return groups
}

func hasOperations(e hostEntry) bool { return e.Service.protocol.HasOperations() }

// checkSoleService makes sure that no other service shares a port with one of protocol postgres or ssh. A connection
// gets its credential, limits and flows before its first operation.
func (b binder) checkSoleService(entries []hostEntry) {
	for _, e := range entries {
		if !hasOperations(e) {
			continue
		}
		for _, other := range entries {
			if other.Service.name != e.Service.name && e.SharesPort(other.Pattern) {
				b.Failf(e.Service.at, "services %s and %s both have %s, but a connection with protocol %s belongs "+
					"to one service; merge them, or use another name of the server in one",
					other.Service.name, e.Service.name, e.Pattern, e.Service.protocol)
				return
			}
		}
	}
}

// checkProtocols makes sure that a connection has one protocol before its first byte.
func (b binder) checkProtocols(entries []hostEntry) {
	firstRoute := entries[0].Service.routeKey
	if !slices.ContainsFunc(entries, func(e hostEntry) bool { return e.Service.routeKey != firstRoute }) {
		return
	}
	for _, e := range entries {
		if e.Service.Protocol() == HTTP {
			continue
		}
		for _, other := range entries {
			if e.Service.routeKey != other.Service.routeKey && e.SharesPort(other.Pattern) {
				b.Failf(e.Service.at,
					"services %s and %s both have %s, but differ in protocol, networks or dial; remove it from one",
					other.Service.name, e.Service.name, e.Pattern)
				break
			}
		}
	}
}

// checkRoutes makes sure that no request could be handled in two ways. It groups the services by
// their handling, and compares each with the rules of all earlier groups at once.
func (b binder) checkRoutes(entries []hostEntry) {
	entries = withoutRegistries(entries)
	groups := groupBy(entries, func(e hostEntry) handling { return e.Service.handling() })
	if len(groups) <= 1 {
		return
	}
	asks := func(e hostEntry) bool { return e.Service.ask.Len() > 0 }
	earlier := ruleUnion{anyAsks: slices.ContainsFunc(entries, asks)}
	conflicts := 0
	for i, group := range groups[1:] {
		earlier.add(groups[i])
		for _, e := range group {
			if conflicts >= maxConflicts || !earlier.mayOverlap(e.Service.rulebook) {
				continue
			}
			if b.reportConflict(e, earlier.entries) {
				conflicts++
			}
		}
	}
}

// reportConflict reports the first of others that could allow a request that e allows, and says whether there is one.
func (b binder) reportConflict(e hostEntry, others []hostEntry) bool {
	i := slices.IndexFunc(others, func(other hostEntry) bool {
		return e.SharesPort(other.Pattern) && e.Service.overlaps(other.Service.rulebook)
	})
	if i < 0 {
		return false
	}
	first := others[i].Service
	second := e.Service
	if second.name < first.name {
		first, second = second, first
	}
	b.Failf(second.at, "services %s and %s can both allow one request to %s, but differ in credential, networks, "+
		"dial, meter or flows; merge them, or make their rules not overlap", first.name, second.name, e.Pattern)
	return true
}

// A ruleUnion has the rules under "allow" and "ask" of many services, in each form by which
// [rulebook.overlaps] may compare them.
type ruleUnion struct {
	entries      []hostEntry
	anyAsks      bool // whether any service of the host has ask rules; if not, loose stays empty
	exact, loose pathtrie.Builder
}

func (u *ruleUnion) add(entries []hostEntry) {
	u.entries = append(u.entries, entries...)
	for _, e := range entries {
		u.exact.Add(e.Service.allow.Slice(), urlpath.AsWritten)
		if u.anyAsks {
			u.loose.Add(e.Service.allowAndAsk(), urlpath.Loosen)
		}
	}
}

// mayOverlap is true if book overlaps the rules of any one of the services.
func (u *ruleUnion) mayOverlap(book *rulebook) bool {
	if book.allowed.Overlaps(u.exact.Trie()) {
		return true
	}
	return u.anyAsks && pathtrie.New(book.allowAndAsk(), urlpath.Loosen).Overlaps(u.loose.Trie())
}
