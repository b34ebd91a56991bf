package credentials

// A Login describes an OAuth login that a client performs inside the sandbox, and whose tokens the
// gateway keeps. A [Credential] uses it by its name.
type Login struct {
	Name string
	// TokenURLs has the provider's token endpoint, or the places on one host where it may be.
	TokenURLs []string
	// Hosts are those of the services that use the login, sorted.
	Hosts []string
	// UnlessSet are the gateway's variables that turn the login off.
	UnlessSet []string
	// Hint tells the user how to log in.
	Hint string
	// ClientID and Scopes, if set, are the only client that may log in, and the most that it may be granted.
	ClientID string
	Scopes   []string
	// AccessToken and RefreshToken are the shapes of the placeholders. They have no variable.
	AccessToken, RefreshToken Placeholder
	// Fields are the members of a token response that hold no secret, beside the standard ones.
	Fields []string
	// Account is the path of the value that names the account to the user.
	Account string
	// RevokeURL is where a logout revokes the tokens. RevokeJSON, if set, is the template of its request's body.
	RevokeURL, RevokeJSON string
	Callback              Callback
	Agent                 Agent
	// TerminalOnly keeps the login from runs that nobody attends.
	TerminalOnly bool
	// Files are templates of the client's own files, by their paths in the sandbox's home.
	Files map[string]string
}

// A Callback is where on the sandbox's loopback a client waits for the user's browser.
type Callback struct {
	// Path is empty if the client waits for none.
	Path string
	// Ports is empty if the client takes any free port.
	Ports []uint16
}

// An Agent is a program that runs nothing until it has logged in, so that to start it is to consent to its login.
type Agent struct {
	Command string
	// UnlessFiles are the files of a project with which the program does run something first, such as hooks.
	UnlessFiles []string
}
