package login

import (
	"strings"

	"github.com/exeat/exeat/rules/credentials"
)

// filesShowExpiry reports whether a client learns from its files when the access token expires. One that does not
// may refresh at every start, and so gets the stored tokens while they are fresh.
func filesShowExpiry(spec credentials.Login) bool {
	for _, template := range spec.Files {
		if strings.Contains(template, "${expires_at") {
			return true
		}
	}
	return spec.AccessToken.JWT
}
