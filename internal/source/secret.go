package source

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Secret is a credential that fmt, slog and JSON cannot disclose. The zero Secret means that there is no secret.
type Secret struct{ reveal func() string }

// MaxSecretSize is far above any token, and keeps a wrong file out of a header.
const MaxSecretSize = 64 << 10

// NewSecret returns value, without the space around it, as a secret that a request can carry.
func NewSecret(value string) (Secret, error) {
	value = strings.TrimSpace(value)
	switch {
	case value == "":
		return Secret{}, errors.New("the secret is empty")
	case len(value) > MaxSecretSize:
		return Secret{}, fmt.Errorf("the secret is longer than %d KiB", MaxSecretSize>>10)
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return Secret{}, errors.New("the secret holds a line break or another control character, " +
			"so no request can carry it")
	}
	return UncheckedSecret(value), nil
}

// UncheckedSecret returns value as it is. It is for a secret that was checked before it was stored.
func UncheckedSecret(value string) Secret { return Secret{func() string { return value }} }

// Reveal returns the secret's text. It panics for the zero Secret.
func (s Secret) Reveal() string { return s.reveal() }

// IsZero reports whether there is no secret.
func (s Secret) IsZero() bool { return s.reveal == nil }

// Digest returns a hash by which the secret can be recognised. Its form is a stored format.
func (s Secret) Digest() string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(s.Reveal()))) }

// An Object is a JSON object whose members are not yet decoded.
type Object map[string]json.RawMessage

// Field returns a member as a secret. It finds it by its name, or else by a path of names with dots between.
func (o Object) Field(name string) (Secret, error) {
	raw, ok := o[name]
	if !ok {
		first, rest, _ := strings.Cut(name, ".")
		var inner Object
		if err := json.Unmarshal(o[first], &inner); err != nil || rest == "" {
			return Secret{}, NoFieldError{name, slices.Sorted(maps.Keys(o))}
		}
		return inner.Field(rest)
	}
	var text string
	if err := json.Unmarshal(raw, &text); err != nil {
		return Secret{}, fmt.Errorf("field %q is not a string", name)
	}
	return ParseSecret(text)
}

// A NoFieldError says that an [Object] lacks a field, and lists those that it has.
type NoFieldError struct {
	name    string
	present []string
}

func (e NoFieldError) Error() string {
	return fmt.Sprintf("there is no field %q; there are %q", e.name, e.present)
}

// Member returns a member of o, or the zero value if o has no member of that name and type.
func Member[T any](o Object, name string) (value T) {
	_ = json.Unmarshal(o[name], &value) // A failure leaves the zero value.
	return value
}
