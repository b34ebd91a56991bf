package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/glob"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// A secret in the path has a fixed place, so that a sandbox cannot have it put where the origin would store it.
// The place is settled when the policy is bound. No grant or extra rule can add another.

// pathPlace matches plain segments, of which the last has one *.
var pathPlace = lazy.Regexp(`^(/[\w~:@=+,.-]+)*/[\w~:@=+,.-]*\*[\w~:@=+,.-]*$`)

// rootPlaces are those of a service whose rules have no wildcard but /**.
var rootPlaces = []string{"/*", "/bot*"}

// bindPathSlots returns the slots of a credential of s, with a place in each that is for the path.
func (b binder) bindPathSlots(s *Service, c *policyfile.Credential) []credentials.Slot {
	var slots []credentials.Slot
	for _, slot := range c.Slots {
		if slot.Kind != credentials.AsPath {
			slots = append(slots, slot)
			continue
		}
		places, err := b.placesOf(slot, s)
		if err != nil {
			b.Failf(c.At, `the path slot of service %s: %v; write where the secret goes, as in "as: {path: /bot*}"`,
				s.name, err)
		}
		for _, place := range places {
			slots = append(slots, credentials.Slot{Kind: credentials.AsPath, Name: place})
		}
		if err != nil {
			slots = append(slots, slot) // The later checks expect a credential to have a slot.
		}
	}
	return slots
}

// placesOf returns the place that a slot names, or else the one that the service's rules imply.
func (b binder) placesOf(slot credentials.Slot, s *Service) ([]string, error) {
	place, err := param.Substitute(slot.Name, b.Params, param.CheckLiteral)
	if err == nil && place == "" {
		place, err = commonFirstWildcard(s.allowAndAsk())
		if place == everyPath {
			return rootPlaces, err
		}
		place = strings.Replace(place, "**", "*", 1)
	}
	if err != nil {
		return nil, err
	}
	if !pathPlace().MatchString(place) || strings.Contains(place+"/", "/../") || strings.Contains(place, "/./") {
		return nil, fmt.Errorf("%q is not a plain path with one * in its last segment", errtext.Clip(place))
	}
	return []string{place}, nil
}

const everyPath = "/**"

// commonFirstWildcard returns how the rules' paths start, up to the first segment with a wildcard. It fails
// unless all the rules that have a wildcard agree, since the other wildcard could be the name of an upload.
func commonFirstWildcard(rules []*rule.Rule) (string, error) {
	var starts []string
	for _, r := range rules {
		if start := upToFirstWildcard(r); start != "" {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	starts = slices.Compact(starts)
	switch len(starts) {
	case 0:
		return "", errors.New("no rule has a * for the secret")
	case 1:
		return starts[0], nil
	}
	return "", fmt.Errorf("the secret could be at %q or at %q", errtext.Clip(starts[0]), errtext.Clip(starts[1]))
}

// upToFirstWildcard returns a rule's path up to the first segment with a wildcard, or "" if it has none.
func upToFirstWildcard(r *rule.Rule) string {
	if len(r.Paths) == 0 {
		return ""
	}
	before, after, hasStar := strings.Cut(r.Paths[0], glob.Star)
	switch {
	case hasStar:
		restOfSegment, _, _ := strings.Cut(after, "/")
		return before + "*" + strings.ReplaceAll(restOfSegment, glob.Star, "*")
	case r.Subtree:
		return before + everyPath
	}
	return ""
}

// RulePath returns a path from a record as a rule would have it: with a * where the record masks the
// placeholder of a credential for d.
func (p *Policy) RulePath(d Destination, path string) string {
	for _, slot := range p.Slots(d) {
		before, value, after, found := slot.CutPath(path)
		if found && strings.Trim(value, "X") == "" {
			return before + "*" + after
		}
	}
	return path
}
