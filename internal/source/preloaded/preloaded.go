// Package preloaded is the source of secrets that the gateway has already read from the user's settings for
// a tool. It has no syntax, so no policy can name it.
package preloaded

import (
	"context"
	"fmt"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/rules/credentials"
)

// Kind is the kind of each source that [Source] returns.
const Kind credentials.SourceKind = "settings"

// A value is the Settings of a source.
type value struct{ secret source.Secret }

// MarshalJSON leaves the secret out of a policy's recipe.
func (*value) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

// Source returns a source that gives secret. Place and name say where it was found, and must hold no secret.
func Source(place, name string, secret source.Secret) credentials.Source {
	return credentials.Source{Kind: Kind, Location: place, Field: name, Settings: &value{secret}}
}

// Provider implements [source.Provider].
type Provider struct{}

// Open returns the source for the secret in spec.
func (Provider) Open(spec credentials.Source, _ source.Host) (source.Source, error) {
	v := source.SettingsOf[*value](spec)
	if v == nil {
		return source.Source{}, fmt.Errorf("another process read it from %s; start the task again", spec.Location)
	}
	fetch := func(context.Context) (*source.Lease, error) { return &source.Lease{Secret: v.secret}, nil }
	return source.Source{Fetch: fetch, IsLocal: true}, nil
}
