package rules

import (
	"iter"
	"slices"

	"github.com/exeat/exeat/rules/internal/hostmatch"
)

// A hostEntry says that a service has a host pattern.
type hostEntry = hostmatch.Entry[*Service]

// A hostIndex finds the services of a host.
type hostIndex struct {
	hostmatch.Index[*Service]
	// byPathPrefix has an index for each host with many services. It is nil if there is no such host.
	byPathPrefix map[hostmatch.Set]prefixIndex
}

// extend returns an index with the services of x and these, which must be in the order of their
// names. x is empty or a template's, and does not change.
//
// The first of a host's services that allows a request gets it. Those of extra rules come last, so that they
// take no request from a service that has limits or guards for it.
func (x *hostIndex) extend(services []*Service) hostIndex {
	var entries []hostEntry
	for _, s := range services {
		for _, pattern := range s.hosts {
			entries = append(entries, hostEntry{Pattern: pattern, Service: s})
		}
	}
	slices.SortStableFunc(entries, func(a, b hostEntry) int { return extrasLast(a.Service, b.Service) })
	compare := func(a, b *Service) int {
		if a.isExtra != b.isExtra {
			return extrasLast(a, b)
		}
		return compareNames(a, b)
	}
	index := hostIndex{Index: x.Extend(entries, compare)}
	index.byPathPrefix = newPrefixIndexes(index.Extended(), x.byPathPrefix)
	return index
}

func extrasLast(a, b *Service) int {
	switch {
	case a.isExtra == b.isExtra:
		return 0
	case a.isExtra:
		return 1
	}
	return -1
}

// matching yields every entry for h, whatever its port, the most specific first.
func (x *hostIndex) matching(h Host) iter.Seq[*hostEntry] {
	return func(yield func(*hostEntry) bool) { x.Walk(h.normal, yield) }
}
