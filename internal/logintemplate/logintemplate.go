// Package logintemplate has the syntax of the templates in a policy's login, which both the policy's loader and
// package login need. In a template, ${NAME} stands for a value.
package logintemplate

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
)

var reference = lazy.Regexp(`\$\{[^{}]*\}`)

// derived are the values that every login has, beside its tokens.
var derived = []string{"scope", "scopes", "expires_at", "expires_at_ms", "refreshed_at", "client_id"}

// IsToken reports whether a member of a token response holds one of the login's tokens.
func IsToken(name string) bool {
	return name == "access_token" || name == "refresh_token" || name == "id_token"
}

// IsValue reports whether a login with these fields has a value of that name. A path may follow a token or a field.
func IsValue(name string, fields []string) bool {
	first, _, _ := strings.Cut(name, ".")
	return IsToken(first) || slices.Contains(fields, first) || slices.Contains(derived, name)
}

// Names lists the values to which a template refers.
func Names(template string) (names []string) {
	Fill(template, func(name string) string {
		names = append(names, name)
		return ""
	})
	return names
}

// Fill replaces each reference with its value.
func Fill(template string, value func(name string) string) string {
	return reference().ReplaceAllStringFunc(template, func(found string) string {
		return value(found[len("${") : len(found)-len("}")])
	})
}
