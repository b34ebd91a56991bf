package source

import (
	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/internal/upstream"
	"github.com/exeat/exeat/rules/credentials"
)

// A Kind is all that Exeat knows of one kind of source: its syntax in a policy, and how to get its
// secrets. Only the [Provider] may do I/O. Functions that are not marked as optional must be set.
type Kind struct {
	// Name is the kind's key under "from".
	Name credentials.SourceKind
	// Mints is set for a kind that asks a service for a short-lived secret. All its settings are nested
	// under its name. Any other kind reads a stored secret: it is written {NAME: LOCATION}, may have
	// "field" and its Options beside that, and can supply the key that another source mints with.
	Mints bool
	// Yields is what the kind's leases hold. A kind that yields no text is written {NAME: VALUE}, and no more.
	Yields Yield
	// Usage shows a stored kind in messages, as in "{file: PATH}".
	Usage string
	// Options are the further keys that a stored kind takes.
	Options []Option
	// Schema describes the value of the key Name to editors.
	Schema Schema

	// Decode reads the mapping that has Name as a key, and reports its errors to d.
	// A stored kind must use or refuse "field". The caller sets the Kind and the AWS names of the result.
	Decode func(d *Decoder, from strictyaml.Object) credentials.Source
	// Encode is the inverse of Decode, and returns the whole mapping. A policy's digest is taken of it,
	// so it must have all of s, and its keys and their order must never change.
	// It is optional for a kind without Settings, which is written by [EncodeStored].
	Encode func(t Table, s credentials.Source) *yaml.Node
	// Bind, which is optional, fills a task's parameters into s, apart from its keys.
	// It returns all errors that it finds.
	Bind func(s credentials.Source, params map[string]string) (credentials.Source, []error)
	// MapKeys returns s with each key that it mints with replaced by f's result. A kind that calls
	// [Decoder.Key] must set it: that is how its keys are bound, and hidden from a sandbox.
	MapKeys func(s credentials.Source, f func(key credentials.Source) credentials.Source) credentials.Source
	// Inputs lists the local variables and files that hold secrets of s, apart from those of its keys.
	// A sandbox is kept from reading them. It is optional only for a kind that reads none.
	Inputs func(s credentials.Source) []credentials.Input
	// CheckAWS, which is optional, refuses a stored source that cannot supply all parts of an AWS key.
	CheckAWS func(s credentials.Source) error

	// NewProvider returns the kind's behaviour for one task. It must do no work, since it is called
	// whether or not the task's policy uses the kind.
	NewProvider func(Environment) Provider
}

// An Option is a key that comes beside the name of a stored kind.
type Option struct {
	Name string
	// Misplaced is the error for the key beside the name of another kind.
	Misplaced string
	// Schema is the JSON Schema of its value.
	Schema string
}

// An Environment is what the gateway offers to the providers of one task. Any field but Vault may be zero.
type Environment struct {
	// Dialer must make every connection, since a sidecar's firewall lets no other out.
	Dialer upstream.Dialer
	// StateDir is where to keep what must outlast the task.
	StateDir string
	// RefreshTokens keeps rotated refresh tokens in place of StateDir.
	RefreshTokens RefreshTokenStore
	// ReadFields reads each file from which a field is taken, and may refuse it.
	ReadFields func(path string) ([]byte, error)
	// Commands runs the programs that give secrets.
	Commands Commands
	// Vault fetches with the login that the process's tasks share.
	Vault VaultProvider
}

// SettingsOf returns the [credentials.Source.Settings] of s, or the zero T if it has none.
func SettingsOf[T comparable](s credentials.Source) T {
	settings, _ := s.Settings.(T)
	return settings
}
