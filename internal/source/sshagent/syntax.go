// Package sshagent is the source of SSH keys that stay in the agent of the user who runs the gateway.
package sshagent

import (
	"os"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/sshkey"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

const (
	socketVariable    = "SSH_AUTH_SOCK"
	fingerprintPrefix = "SHA256:"
	publicSuffix      = ".pub"
)

// Kind is the source {ssh_agent: KEY}. Its Location is a public key, a fingerprint, a comment, or an absolute path.
var Kind = source.Kind{
	Name:   "ssh_agent",
	Yields: source.SSHKey,
	Schema: source.Schema{
		Description: "A key in your SSH agent: its public key, the file with that, its fingerprint or its comment.",
		Example:     "~/.ssh/id_ed25519.pub",
	},
	Decode:      decode,
	Inputs:      inputs,
	NewProvider: func(e source.Environment) source.Provider { return provider{readFile: e.ReadFields} },
}

func decode(d *source.Decoder, from strictyaml.Object) credentials.Source {
	n := from.Fields["ssh_agent"]
	written := d.Literal(n, "ssh_agent")
	if strings.Contains(written, "PRIVATE KEY-----") {
		d.Fail(from.PositionOf("ssh_agent"), "ssh_agent takes the public key; a secret itself never goes in a policy")
		return credentials.Source{}
	}
	// Git writes a literal key with this prefix.
	if key, err := sshkey.ParsePublicKey([]byte(strings.TrimPrefix(written, "key::"))); err == nil {
		return credentials.Source{Location: strings.TrimSpace(string(ssh.MarshalAuthorizedKey(sshkey.Bare(key))))}
	}
	if isWrittenAsPath(written) {
		return credentials.Source{Location: d.FilePath(n)}
	}
	return credentials.Source{Location: written}
}

func isWrittenAsPath(written string) bool {
	for _, start := range []string{"/", "~/", "./", "../"} {
		if strings.HasPrefix(written, start) {
			return true
		}
	}
	return strings.HasSuffix(written, publicSuffix)
}

// inputs lists the agent's socket, which signs with every key, and the private key if the policy names its file.
func inputs(s credentials.Source) (files []credentials.Input) {
	if socket := os.Getenv(socketVariable); socket != "" {
		files = append(files, credentials.Input{File: socket, Login: "the socket of your SSH agent"})
	}
	if strings.HasPrefix(s.Location, "/") {
		private := strings.TrimSuffix(s.Location, publicSuffix)
		files = append(files, credentials.Input{File: private, Login: "your SSH key"})
	}
	return files
}
