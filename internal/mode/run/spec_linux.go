package run

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/keyfile"
	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/profile"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// sandboxSpec says what the sandbox shares with the machine, what it may not change, and what it may not see.
func (c Config) sandboxSpec(policy *rules.File, dotenvs sharedDotenvs) (sandbox.Spec, error) {
	spec := sandbox.Spec{
		Command:     c.Command,
		Read:        slices.Concat(c.Read, c.ExposedSecrets),
		ReadSecrets: c.ExposedSecrets,
		Credentials: knownCredentials,
		Write:       c.Write,
		Resolve:     c.TrustStore().Resolver(),
		Log:         c.AuditPath(),
		State:       c.State,
		Hide:        c.Hide,
		Devices:     c.Devices,
		Clipboard:   c.Clipboard,
		MayHoldKeys: keyfile.MayHoldKeys,
		Notice:      c.Notice,
		ReadOnly:    c.trustedFiles(),
		Secrets:     c.secretFiles(policy, dotenvs),
	}
	if c.Policy != "" {
		spec.ReadOnlyUnlessTracked = []string{c.Policy}
	}
	dir, err := unix.Getwd()
	if err != nil {
		return spec, fmt.Errorf("the working directory is gone: %w", err)
	}
	if c.KeepHome {
		spec.KeptHome = c.keptHome(dir)
	}
	return spec, nil
}

// keptHome returns the directory for what lasts between the runs in a working directory.
func (c Config) keptHome(dir string) string {
	digest := sha256.Sum256([]byte(dir))
	return filepath.Join(c.State, "homes", fmt.Sprintf("%.40s-%x", filepath.Base(dir), digest[:8]))
}

// trustedFiles lists this program, and the files from which the next run takes what it trusts.
func (c Config) trustedFiles() []string {
	var paths []string
	if program, err := os.Executable(); err == nil {
		paths = append(paths, program)
	}
	paths = append(paths, c.Access, os.Getenv("SSL_CERT_FILE"), os.Getenv("VAULT_CACERT"))
	paths = append(paths, c.UpstreamCAs...)
	if profile.IsFile(c.Profile) {
		paths = append(paths, c.Profile)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// secretFiles lists the files and directories that must stay out of the sandbox's sight.
func (c Config) secretFiles(policy *rules.File, dotenvs sharedDotenvs) []sandbox.Secret {
	secrets := []sandbox.Secret{{Path: c.State, What: "Exeat's state", Fix: "put that elsewhere with --state"}}
	addIfExists := func(path, what string) {
		if _, err := os.Lstat(path); err == nil {
			secrets = append(secrets, sandbox.Secret{Path: path, What: what, Fix: "move it"})
		}
	}
	if c.TrustDir != "" {
		secrets = append(secrets, sandbox.Secret{
			Path: c.TrustDir,
			What: "the record of trusted policies",
			Fix:  "put that elsewhere with --trust-dir",
		})
	}
	// Other gateways have their admin sockets there.
	if usual, err := core.DefaultState(); err == nil && usual != c.State {
		addIfExists(usual, "the state of other gateways")
	}
	// This one is a secret whether or not the policy has a use for it.
	addIfExists(c.Vault.SecretPath(), "the secret of the Vault login")
	addIfExists(c.WebhookSecretFile, "the webhook's secret")
	addIfExists(os.Getenv("EXEAT_TOKEN_FILE"), "your token for the admin API")
	var logins []credentials.Input
	for _, input := range policy.SecretInputs() {
		switch {
		case input.File == "" || dotenvs.has(input):
		case input.Login == "":
			addIfExists(input.File, "a secret of the policy")
		case !slices.Contains(logins, input):
			logins = append(logins, input)
		}
	}
	for _, login := range logins {
		addIfExists(login.File, login.Login)
	}
	return secrets
}
