package policyfile

import (
	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/source/vaultssh"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

// Signing names the key with which a sandbox signs git's commits and tags. It is zero if there is none.
type Signing struct {
	Source credentials.Source
	At     strictyaml.Position
}

// Inputs lists the local variables, files and commands that the key is read from.
func (s Signing) Inputs() []credentials.Input { return kinds.All.Inputs(s.Source) }

func (d *decoder) signing(n *yaml.Node) Signing {
	if n == nil {
		return Signing{}
	}
	o := d.Object(n, "signing", "from")
	from := d.Require(o, "from", "signing", `"from: {ssh_agent: ~/.ssh/id_ed25519.pub}"`)
	if from == nil {
		return Signing{}
	}
	s := Signing{Source: d.SSHKey(from), At: strictyaml.PositionOf(from)}
	if s.Source.Kind == vaultssh.Kind.Name {
		d.Fail(s.At, "vault_ssh makes a key that ends with its task, so nobody could verify the commits; "+
			"sign with a lasting key from ssh_agent, file or vault")
	}
	return s
}
