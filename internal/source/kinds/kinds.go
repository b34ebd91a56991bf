// Package kinds has the table of secret sources, which the policy's loader, its JSON Schema and the broker all read.
package kinds

import (
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/command"
	"github.com/exeat/exeat/internal/source/env"
	"github.com/exeat/exeat/internal/source/file"
	"github.com/exeat/exeat/internal/source/githubapp"
	"github.com/exeat/exeat/internal/source/oauth2"
	"github.com/exeat/exeat/internal/source/sshagent"
	"github.com/exeat/exeat/internal/source/vault"
	"github.com/exeat/exeat/internal/source/vaultssh"
)

// All lists every kind of source. To add one, write a package beside this one that declares a
// [source.Kind], and add its line here.
var All = source.Table{
	env.Kind,
	file.Kind,
	vault.Kind,
	command.Kind,
	oauth2.Kind,
	githubapp.Kind,
	sshagent.Kind,
	vaultssh.Kind,
}
