package login

import (
	"cmp"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules/credentials"
)

// jwtHeader is {"alg":"HS256","typ":"JWT"}.
const jwtHeader = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9"

var base64URL = lazy.Regexp(`^[A-Za-z0-9_-]+$`)

// A placeholder stands for one of a login's tokens. It depends only on the state directory's key and on
// the login's name, so a file in which a client has kept it outlasts refreshes and new logins.
type placeholder struct {
	shape credentials.Placeholder
	// mark is the random part, which in a JWT takes the place of the signature.
	mark string
}

func newPlaceholder(f file, token string, shape credentials.Placeholder) placeholder {
	const size = 18 // Its 36 hex digits are also valid base64.
	mark, _ := hkdf.Key(sha256.New, f.key[:], nil, "exeat login placeholder "+f.name+" "+token, size)
	return placeholder{shape: shape, mark: hex.EncodeToString(mark)}
}

// of returns what the sandbox gets in place of a token. A JWT keeps its claims, which clients read.
func (p placeholder) of(token string) string {
	if !p.shape.JWT {
		return cmp.Or(p.shape.Prefix, "exeat_") + p.mark
	}
	claims, _ := json.Marshal(claimsOf(token)) // They were decoded from JSON.
	return p.shape.Prefix + jwtHeader + "." + base64.RawURLEncoding.EncodeToString(claims) + "." + p.mark
}

// matches reports whether text is the placeholder of the token or of one of its predecessors. It leaves no
// room for a foreign key around the placeholder.
func (p placeholder) matches(text string) bool {
	if !p.shape.JWT {
		return text == p.of("")
	}
	rest, hasHeader := strings.CutPrefix(text, p.shape.Prefix+jwtHeader+".")
	claims, hasMark := strings.CutSuffix(rest, "."+p.mark)
	return hasHeader && hasMark && base64URL().MatchString(claims)
}

// claimsOf returns the claims of a JWT, and none for any other token.
func claimsOf(token string) members {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return members{}
	}
	var claims members
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims == nil {
		return members{}
	}
	return claims
}
