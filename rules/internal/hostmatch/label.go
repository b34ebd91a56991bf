package hostmatch

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// This file has the patterns with a wildcard inside the first label, such as *-eu.example.com. The
// wildcard matches any characters of that label, or none, and never a dot.

var errWildcardPlace = errors.New(
	`a host can have one wildcard, in its first part, as in "*.example.com" or "*-eu.example.com"`)

// parseLabelWildcard reads a pattern whose first label has one * beside other characters.
func parseLabelWildcard(label, parent string) (Set, error) {
	host, err := Parse(parent)
	if err != nil {
		return Set{}, err
	}
	set := Set{Label: strings.ToLower(label), Suffix: "." + host.Name}
	if host.Addr.IsValid() {
		return Set{}, errAddressWildcard
	}
	// The shortest name that matches must be valid.
	if err := checkName(strings.Replace(set.Label, "*", "", 1) + set.Suffix); err != nil {
		return Set{}, err
	}
	return set, set.checkOwner()
}

// checkOwner refuses a wildcard in a label that strangers register, as in *example.com. A provider's domain
// can be a public suffix too, as googleapis.com is. There it refuses only what looks like a missing dot.
func (h Set) checkOwner() error {
	suffix, isRegistry := publicsuffix.PublicSuffix("a" + h.Suffix)
	if len(suffix) < len(h.Suffix[1:]) {
		return nil
	}
	head, tail := h.labelEnds()
	lacksDot := head == "" && tail[0] != '-'
	if !isRegistry && !lacksDot {
		return nil
	}
	fix := "list the names that you mean"
	if lacksDot {
		fix = fmt.Sprintf(`for the names below %s, write "*.%[1]s"`, tail+h.Suffix)
	}
	return fmt.Errorf("it would also match %s, which anybody may own; %s", head+"other"+tail+h.Suffix, fix)
}

// labelEnds returns the text of h.Label before and after its wildcard.
func (h Set) labelEnds() (head, tail string) {
	head, tail, _ = strings.Cut(h.Label, "*")
	return head, tail
}

// matchesLabel reports whether h.Label matches a label. If that has a wildcard too, it reports whether
// h.Label matches all that it does.
func (h Set) matchesLabel(label string) bool {
	head, tail := h.labelEnds()
	rest, hasHead := strings.CutPrefix(label, head)
	return hasHead && strings.HasSuffix(rest, tail)
}

// cutLabel splits a name before its first dot.
func cutLabel(name string) (label, suffix string) {
	label, _, _ = strings.Cut(name, ".")
	return label, name[len(label):]
}

// Crosses reports whether two sets share some hosts though neither covers the other, as a-*.example and
// *-b.example do.
func (h Set) Crosses(other Set) bool {
	if h.Label == "" || other.Label == "" || h.Suffix != other.Suffix || h.Covers(other) || other.Covers(h) {
		return false
	}
	head, tail := h.labelEnds()
	otherHead, otherTail := other.labelEnds()
	headsAgree := strings.HasPrefix(head, otherHead) || strings.HasPrefix(otherHead, head)
	tailsAgree := strings.HasSuffix(tail, otherTail) || strings.HasSuffix(otherTail, tail)
	return headsAgree && tailsAgree
}

// WildcardPart returns the part of a name that the wildcard of h matches. The name must be in h.
func (h Set) WildcardPart(name string) string {
	head, tail := h.labelEnds()
	return name[len(head) : len(name)-len(tail)-len(h.Suffix)]
}
