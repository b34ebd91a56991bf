package broker

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// This file handles secrets that go in a URL's path. An origin may store or publish any other part of a path, such
// as the name of an upload, so a secret goes only to the place that its slot names.

// findPath returns a slotWriter if the placeholder, and nothing else, is at the slot's place. The secret is
// escaped, so the path keeps the segments with which it was judged.
func findPath(r *http.Request, slot credentials.Slot, placeholder string) slotWriter {
	before, value, after, found := slot.CutPath(pathOf(r))
	if !found || value != placeholder {
		return nil
	}
	// net/url sends Opaque as it is.
	return func(secret string) { r.URL.Opaque = before + url.PathEscape(secret) + after }
}

// checkPath refuses a path that has the placeholder of a credential for the path anywhere but at its place.
func (c *credential) checkPath(r *http.Request) error {
	if !c.Uses(credentials.AsPath) {
		return nil
	}
	count := strings.Count(pathOf(r), c.placeholder)
	isInPlace := func(slot credentials.Slot) bool { return findPath(r, slot, c.placeholder) != nil }
	if count == 0 || (count == 1 && slices.ContainsFunc(c.Slots, isInPlace)) {
		return nil
	}
	var places []string
	for _, slot := range c.Slots {
		if slot.Kind == credentials.AsPath {
			places = append(places, slot.Name)
		}
	}
	return &rules.Refusal{
		Reason:  rules.AmbiguousRequest,
		Message: fmt.Sprintf("the path has the placeholder of %s where its secret does not go", c.name),
		Hint: fmt.Sprintf(`send it once, for the * in %s; the gateway's operator can name another place `+
			`with "as: {path: PATTERN}"`, strings.Join(places, " or ")),
	}
}

// checkPathSecret refuses a secret for the path that has a dot segment, which no escaping keeps from every server.
func (c *credential) checkPathSecret(secret Secret) error {
	if !c.Uses(credentials.AsPath) {
		return nil
	}
	isSeparator := func(r rune) bool { return strings.ContainsRune(`/\;`, r) }
	segments := strings.FieldsFunc(unescape(secret.Reveal()), isSeparator)
	if !slices.Contains(segments, ".") && !slices.Contains(segments, "..") {
		return nil
	}
	return &rules.Refusal{
		Reason:  rules.CredentialUnavailable,
		Message: fmt.Sprintf("the secret of %s cannot be part of a path", c.name),
		Hint:    "the gateway's operator can check that its source gives only the key",
	}
}

// hasForeignPath reports whether any reading of r's path has a key other than a placeholder at the place of a slot.
func (snap *snapshot) hasForeignPath(slots []credentials.Slot, r *http.Request) bool {
	slots = pathSlots(slots)
	if len(slots) == 0 {
		return false
	}
	for _, reading := range rules.Readings(pathOf(r)) {
		// Two slots can cover one segment, as /* and /bot* do. A placeholder in either accounts for it.
		isOwn := map[int]bool{}
		var withKey []int
		for _, slot := range slots {
			_, value, _, found := slot.CutPath(reading)
			segment := strings.Count(slot.Name, "/")
			isOwn[segment] = isOwn[segment] || snap.isPlaceholderInAnyCase(value)
			// Every path has a first segment, so that is a key only if it is as long as one.
			if found && (slot.Name != "/*" || len(value) >= minKeyLength) {
				withKey = append(withKey, segment)
			}
		}
		if slices.ContainsFunc(withKey, func(segment int) bool { return !isOwn[segment] }) {
			return true
		}
	}
	return false
}

// pathSlots returns the slots for the path, in lower case as [rules.Readings] are.
func pathSlots(slots []credentials.Slot) (found []credentials.Slot) {
	for _, slot := range slots {
		if slot.Kind == credentials.AsPath {
			found = append(found, credentials.Slot{Kind: slot.Kind, Name: strings.ToLower(slot.Name)})
		}
	}
	return found
}

func (snap *snapshot) isPlaceholderInAnyCase(text string) bool {
	for _, placeholder := range snap.placeholders {
		if strings.EqualFold(text, placeholder) {
			return true
		}
	}
	return false
}

// restoreInPaths puts the placeholder where the links of a response have the secret at the slot's place.
func restoreInPaths(header http.Header, slot credentials.Slot, secret, placeholder string) {
	prefix, _, _ := strings.Cut(slot.Name, "*")
	for _, form := range []string{url.PathEscape(secret), url.QueryEscape(secret), secret} {
		replaceInLinks(header, prefix+form, prefix+placeholder)
	}
}

// maskedPath returns the path of a request that was sent for service, without the secret that it may have. It does
// not search for the secret, which may be too short to find.
func maskedPath(service *rules.Service, r *http.Request) string {
	path := pathOf(r)
	if isFollowed(r) {
		return path
	}
	for _, c := range service.Credentials() {
		for _, slot := range c.Slots {
			if before, value, after, found := slot.CutPath(path); found {
				path = before + strings.Repeat("X", len(value)) + after
			}
		}
	}
	return path
}
