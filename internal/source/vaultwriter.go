package source

import "context"

// A VaultProvider is the provider of Vault's secrets. It also lets other kinds call Vault's engines.
type VaultProvider interface {
	Provider
	// OpenWriter returns a writer for the source that host stands for. It does not use the network.
	OpenWriter(host Host) (VaultWriter, error)
}

// A VaultWriter posts to Vault with a task's own token.
type VaultWriter interface {
	// Task returns the task's id.
	Task() string
	// Write posts body as JSON, and returns the data of the reply. The error is [ErrVaultRejected] if the
	// engine does not accept the body.
	Write(ctx context.Context, path string, body any) (Object, error)
}

// ErrVaultRejected is Vault's answer to a request that an engine or a role does not accept.
const ErrVaultRejected = Withdrawn("the server answered 400 Bad Request")
