// Package credentials describes the credentials of a policy: where each secret comes from, and
// where in a request it goes. Its types are plain data, and never hold a secret.
package credentials

import "strings"

// A Credential says where a secret comes from and where in a request it goes.
// It never holds the secret.
type Credential struct {
	Placeholder Placeholder
	Source      Source
	// Login, if set, names the [Login] whose access token is the secret. There is then no Placeholder or Source.
	Login string
	// User is the account for protocols postgres and ssh. If it is empty, the source gives it with the secret.
	User string
	// Slots is empty for those protocols.
	Slots []Slot
	// Always puts the secret into the first slot of a request that carries no
	// placeholder.
	Always bool
	// AllowPlaintext lets the secret go out over plain HTTP.
	AllowPlaintext bool
}

// A Placeholder describes the stand-in that the sandbox holds.
type Placeholder struct {
	Env    string // the sandbox's variable; empty if it gets none
	Prefix string // for clients that check how a key starts
	Suffix string // for clients that remember a key by its end
	JWT    bool   // for clients that parse it
}

// SecretKeyEnv is the sandbox's variable for a stand-in secret key, where the
// placeholder is the access key id of [AsSigV4].
func (p Placeholder) SecretKeyEnv() string {
	if stem, ok := strings.CutSuffix(p.Env, "ACCESS_KEY_ID"); ok {
		return stem + "SECRET_ACCESS_KEY"
	}
	return p.Env + "_SECRET"
}

// A SlotKind is a part of a request that can carry a secret.
type SlotKind string

// These are the kinds of slot. Their values are those of a credential's "as" key.
const (
	AsBearer SlotKind = "bearer"
	AsBasic  SlotKind = "basic"
	AsHeader SlotKind = "header"
	AsQuery  SlotKind = "query"
	// AsPath is one place in the path, which the slot's name gives as a pattern such as "/bot*".
	AsPath SlotKind = "path"
	// AsSigV4 signs a request anew. It is a credential's only slot.
	AsSigV4 SlotKind = "sigv4"
)

// A Slot is a part of a request that carries a secret.
type Slot struct {
	Kind SlotKind
	// Name is the header or query key. For Basic it is the user name that Always
	// sends, and may be empty. For AsPath it is how a path starts, with a * for the secret in its last segment.
	Name string
}
