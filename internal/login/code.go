package login

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/exeat/exeat/rules/credentials"
)

// The sandbox has the PKCE verifier, so with an authorization code it could have the tokens fetched from another
// machine. A code that comes by a callback therefore stays outside too.

// A hiddenCode is an authorization code, and what the sandbox got in its place.
type hiddenCode struct{ code, placeholder string }

// HideCode returns the placeholder for an authorization code that has arrived at one of the callbacks.
// It works only at the token endpoints of the logins that have such a callback, and until their next code.
func (l *Logins) HideCode(code string, callbacks []credentials.Callback) string {
	hidden := hiddenCode{code: code, placeholder: "exeat_" + rand.Text()}
	for _, s := range l.all() {
		isOwn := func(c credentials.Callback) bool { return reflect.DeepEqual(c, s.spec.Callback) }
		if slices.ContainsFunc(callbacks, isOwn) {
			s.mu.Lock()
			s.code = hidden
			s.mu.Unlock()
		}
	}
	return hidden.placeholder
}

// restoreCode puts the real code into a request that has its placeholder, and returns it. It otherwise returns "".
func (s *Session) restoreCode(request message) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.code.placeholder == "" || request.text("code") != s.code.placeholder {
		return ""
	}
	request.set("code", s.code.code)
	return s.code.code
}

// withoutQuotesOf removes the members of a provider's error that quote code, unless that is empty.
func withoutQuotesOf(code string, answer message) message {
	maps.DeleteFunc(answer.members, func(_ string, value json.RawMessage) bool {
		return code != "" && strings.Contains(textOf(value), code)
	})
	return answer
}
