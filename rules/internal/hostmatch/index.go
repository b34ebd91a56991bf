package hostmatch

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"sort"

	"github.com/exeat/exeat/rules/internal/collections"
)

// An Entry says that a service has a host pattern.
type Entry[S any] struct {
	Pattern
	Service S
}

// An Index finds the entries for a host. It never changes, and the zero Index is empty.
type Index[S any] struct {
	// inherited has the entries of the base index. Where own has the same set, it has all of that set's entries.
	own, inherited map[Set][]Entry[S]
	prefixLengths  []int // of the CIDRs in use, ascending
	// labelSets maps a suffix to the sets with a wildcard inside the label before it, the most specific first.
	labelSets map[string][]Set
	// These spare most policies the look-ups for *.name and for *.
	hasSuffix, hasEvery bool
}

// Extend returns an index with these entries and those of x, its base, which it shares and does not change.
// The base must be empty, or extend an empty index. The entries must be in the order of compare.
func (x *Index[S]) Extend(entries []Entry[S], compare func(a, b S) int) Index[S] {
	index := *x
	index.inherited = x.own
	index.own = map[Set][]Entry[S]{}
	index.prefixLengths = slices.Clone(x.prefixLengths)
	for _, e := range entries {
		index.own[e.Set] = append(index.own[e.Set], e)
		index.hasSuffix = index.hasSuffix || e.Suffix != ""
		index.hasEvery = index.hasEvery || e.Set == Set{}
		if e.Prefix.IsValid() && !slices.Contains(index.prefixLengths, e.Prefix.Bits()) {
			index.prefixLengths = append(index.prefixLengths, e.Prefix.Bits())
		}
	}
	index.labelSets = maps.Clone(x.labelSets)
	for set, own := range index.own {
		if set.Label != "" && x.own[set] == nil {
			index.addLabelSet(set)
		}
		if shared := x.own[set]; shared != nil {
			all := slices.Concat(shared, own)
			slices.SortStableFunc(all, func(a, b Entry[S]) int { return compare(a.Service, b.Service) })
			index.own[set] = all
		}
	}
	slices.Sort(index.prefixLengths)
	return index
}

// addLabelSet adds a set to labelSets, and leaves unchanged the list that the base index shares.
func (x *Index[S]) addLabelSet(set Set) {
	if x.labelSets == nil {
		x.labelSets = map[string][]Set{}
	}
	sets := x.labelSets[set.Suffix]
	i := sort.Search(len(sets), func(i int) bool { return sets[i].Specificity() < set.Specificity() })
	x.labelSets[set.Suffix] = slices.Insert(slices.Clip(sets), i, set)
}

// Entries returns the entries that have exactly this set of hosts. The caller must not change them.
func (x *Index[S]) Entries(set Set) []Entry[S] {
	if entries := x.own[set]; entries != nil {
		return entries
	}
	return x.inherited[set]
}

// All yields each set of hosts with its entries, in no order.
func (x *Index[S]) All() iter.Seq2[Set, []Entry[S]] { return collections.Overlay(x.own, x.inherited) }

// Extended is like All, but yields only the sets to which the index added an entry beyond its base.
func (x *Index[S]) Extended() iter.Seq2[Set, []Entry[S]] { return maps.All(x.own) }

// Walk visits every entry that matches h, whatever its port, until visit returns false. The most specific come first.
func (x *Index[S]) Walk(h Host, visit func(*Entry[S]) bool) {
	x.WalkSets(h, func(set Set) bool {
		entries := x.Entries(set)
		for i := range entries {
			if !visit(&entries[i]) {
				return false
			}
		}
		return true
	})
}

// WalkSets visits the sets that hold h and may have entries, until visit returns false. The most specific come first.
func (x *Index[S]) WalkSets(h Host, visit func(Set) bool) {
	if h.IsZero() {
		return
	}
	if h.Name != "" && !visit(Set{Name: h.Name}) {
		return
	}
	if x.hasSuffix && !x.walkWildcards(h.Name, visit) {
		return
	}
	for _, bits := range slices.Backward(x.prefixLengths) {
		if !h.Addr.IsValid() || bits > h.Addr.BitLen() {
			continue
		}
		if !visit(Set{Prefix: netip.PrefixFrom(h.Addr, bits).Masked()}) {
			return
		}
	}
	if x.hasEvery {
		visit(Set{})
	}
}

// walkWildcards is the part of WalkSets for the sets with a suffix. It returns false if visit does.
func (x *Index[S]) walkWildcards(name string, visit func(Set) bool) bool {
	label, suffix := cutLabel(name)
	for _, set := range x.labelSets[suffix] {
		if set.matchesLabel(label) && !visit(set) {
			return false
		}
	}
	for i := len(label); i < len(name); i++ {
		if name[i] == '.' && !visit(Set{Suffix: name[i:]}) {
			return false
		}
	}
	return true
}

// Wildcards yields the entries of the wildcards that match a name.
func (x *Index[S]) Wildcards(name string) iter.Seq[*Entry[S]] {
	return func(yield func(*Entry[S]) bool) {
		x.Walk(Host{Name: name}, func(e *Entry[S]) bool { return !e.IsWildcard() || yield(e) })
	}
}
