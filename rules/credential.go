package rules

// A Credential says where a secret comes from and where in a request it goes.
// It never holds the secret.
type Credential struct {
	Placeholder Placeholder
	Source      Source
	Slots       []Slot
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

// A SourceKind is a place where secrets are kept.
type SourceKind string

// The kinds of source, spelt as the keys under from.
const (
	FromEnv   SourceKind = "env"
	FromFile  SourceKind = "file"
	FromVault SourceKind = "vault"
)

// A Source locates one secret.
type Source struct {
	Kind     SourceKind
	Location string // a variable's name, a file's absolute path or a Vault path
	Field    string // the member of a JSON file or of Vault's reply
	Write    string // a JSON object to POST to Vault; empty to read
}

// A SlotKind is a part of a request that can carry a secret.
type SlotKind string

// The kinds of slot, spelt as under as.
const (
	AsBearer SlotKind = "bearer"
	AsBasic  SlotKind = "basic"
	AsHeader SlotKind = "header"
	AsQuery  SlotKind = "query"
)

// A Slot is one place in a request.
type Slot struct {
	Kind SlotKind
	// Name is the header or query key. For Basic it is the user name that Always
	// sends, and may be empty.
	Name string
}
