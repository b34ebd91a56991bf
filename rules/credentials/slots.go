package credentials

import (
	"slices"
	"strings"
)

// Uses reports whether the credential has a slot of that kind.
func (c Credential) Uses(kind SlotKind) bool {
	return slices.ContainsFunc(c.Slots, func(s Slot) bool { return s.Kind == kind })
}

// Variables lists the variables that a sandbox gets for the credential.
func (c Credential) Variables() []string {
	switch {
	case c.Placeholder.Env == "":
		return nil
	case c.Uses(AsSigV4):
		return []string{c.Placeholder.Env, c.Placeholder.SecretKeyEnv()}
	}
	return []string{c.Placeholder.Env}
}

// Overlaps reports whether a server may take two slots for the same part of a request.
func (s Slot) Overlaps(other Slot) bool { return s.normal() == other.normal() }

// normal returns the slot as a header, a query key or a path, in one spelling.
func (s Slot) normal() Slot {
	if s.Kind == AsBearer || s.Kind == AsBasic || s.Kind == AsSigV4 {
		return Slot{Kind: AsHeader, Name: "authorization"}
	}
	return Slot{Kind: s.Kind, Name: strings.ReplaceAll(strings.ToLower(s.Name), "_", "-")}
}

// CutPath splits a path around the text that it has in the slot. It reports false if the slot is not of the kind
// [AsPath], or the path does not start as the slot says or has nothing there. It decodes nothing.
func (s Slot) CutPath(path string) (before, value, after string, found bool) {
	prefix, suffix, hasStar := strings.Cut(s.Name, "*")
	rest, hasPrefix := strings.CutPrefix(path, prefix)
	if s.Kind != AsPath || !hasStar || !hasPrefix {
		return "", "", "", false
	}
	segment, _, _ := strings.Cut(rest, "/")
	value, hasSuffix := strings.CutSuffix(segment, suffix)
	if !hasSuffix || value == "" {
		return "", "", "", false
	}
	return prefix, value, rest[len(value):], true
}
