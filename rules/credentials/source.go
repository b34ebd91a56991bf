package credentials

// A SourceKind is a place where secrets are kept or minted. Its value is its key under a credential's "from", such
// as "env".
type SourceKind string

// A Source locates one secret. Sources can be compared with ==, and equal ones share a lease.
// The zero Source means that there is none.
type Source struct {
	Kind     SourceKind
	Location string // such as a variable's name, a file's absolute path, a Vault path, or the URL that mints
	Field    string // the member of a file or a reply that has the secret
	// IsVariable says that Location and the names in AWS are environment variables of the gateway.
	IsVariable bool
	// Settings has whatever else the kind needs, in a comparable type that belongs to the kind.
	Settings any
	AWS      AWSNames // for the slot AsSigV4
	SSH      SSHUse   `json:",omitzero"`
}

// An SSHUse says how a source is used as an SSH key.
type SSHUse struct {
	// IsKey keeps the secret apart from any that is sent.
	IsKey bool
	// User is the account that the key logs in to, if any.
	User string
}

// AWSNames are the variables or fields that go with a secret access key.
type AWSNames struct {
	AccessKeyID, SessionToken string
	// TokenOptional says that the policy did not name SessionToken itself.
	TokenOptional bool
}

// An Input is a variable or a file on the gateway's machine from which a source reads a secret.
// A sandbox must not see it. Either Variable or File is set, unless the input is the output of a Command.
type Input struct {
	// Command is a program with its arguments, quoted for a shell and safe to show.
	Command  string
	Variable string
	File     string
	// Field, if set, is the only member of File that is read. A sandbox may see a dotenv file
	// in which that member is replaced.
	Field string
	// Login is set for a file that the policy does not name, and with which the gateway logs in to
	// the source's server. It describes the file in messages, as in "your Vault token".
	Login string
}
