package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A rulebook is a service's rules. Once it has its indexes it never changes.
type rulebook struct {
	allow, ask, deny []*rule

	allowed, denied *trie
	asked, termed   *trie // nil if there are none
	// fine has the rules that are neither plain nor of git, or is nil.
	fine *trie
	// hasPush is for any git rule but a fetch.
	hasGit, hasPush, deniesGit bool
	// stem is a loosened path at or below which lie all that its rules match, those of git aside.
	stem string
}

// index sorts first, which makes the order of lines in the file irrelevant, even to
// which of two matching rules a verdict names.
func (b *rulebook) index() *rulebook {
	build := func(rules []*rule, spell func(string) string) *trie {
		return newTrie(slices.SortedFunc(slices.Values(rules), func(a, b *rule) int { return cmp.Compare(a.text, b.text) }), spell)
	}
	b.allowed, b.denied = build(b.allow, asWritten), build(b.deny, loosen)
	if len(b.ask) > 0 {
		b.asked = build(b.ask, loosen)
	}
	if termed := slices.DeleteFunc(slices.Concat(b.allow, b.ask), func(r *rule) bool { return r.terms == terms{} }); len(termed) > 0 {
		b.termed = build(termed, loosen)
	}
	all := slices.Concat(b.allow, b.ask, b.deny)
	b.stem = commonStem(all)
	fine := slices.DeleteFunc(all, (*rule).isPlain)
	isGit := func(r *rule) bool { return r.operation.verb.isGit() }
	b.hasGit, b.deniesGit = slices.ContainsFunc(fine, isGit), slices.ContainsFunc(b.deny, isGit)
	b.hasPush = slices.ContainsFunc(fine, func(r *rule) bool { return isGit(r) && r.operation.verb != GitFetch })
	if fine = slices.DeleteFunc(fine, isGit); len(fine) > 0 {
		b.fine = build(fine, loosen)
	}
	return b
}

// overlaps reports whether one request could pass by either.
func (b *rulebook) overlaps(other *rulebook) bool {
	if len(b.ask)+len(other.ask) == 0 {
		return b.allowed.overlaps(other.allowed)
	}
	return newTrie(slices.Concat(b.allow, b.ask), loosen).overlaps(newTrie(slices.Concat(other.allow, other.ask), loosen))
}

func (b *rulebook) describe() string {
	var text strings.Builder
	for list, rules := range [][]*rule{b.allow, b.ask, b.deny} {
		for _, r := range rules {
			fmt.Fprintln(&text, list, r.describe())
		}
	}
	return text.String()
}
