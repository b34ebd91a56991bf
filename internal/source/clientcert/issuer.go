package clientcert

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/vault"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
)

// VaultPKI is the kind of a [credentials.ClientCertificate.Issuer]. It is in no table of kinds, since it can never
// stand under "from". Its provider is in package vaultprovider.
const VaultPKI credentials.SourceKind = "vault_pki"

// A Request is what an issuer is asked for. It is the Settings of the issuer's source.
type Request struct {
	CommonName string `json:"common_name"`
	TTL        string `json:"ttl,omitempty"`
}

var (
	issuePath = lazy.Regexp(`^(.+?)(/issuer/[^/]+)?/issue/[^/]+$`)
	lifetime  = lazy.Regexp(`^([1-9]\d{0,5}[hms])+$`)
)

// MountOf returns the engine's mount in the path at which a role issues. It is empty for any other path.
func MountOf(path string) string {
	if parts := issuePath().FindStringSubmatch(path); parts != nil {
		return parts[1]
	}
	return ""
}

// DecodeIssuer reads the keys vault_pki, common_name and ttl.
func DecodeIssuer(d *source.Decoder, o strictyaml.Object, what string) credentials.Source {
	path, _ := d.Text(o.Fields["vault_pki"], "vault_pki")
	name, _ := d.Text(d.Require(o, "common_name", what, `"common_name: ${task}.agents.example"`), "common_name")
	ttl, hasTTL := d.Text(o.Fields["ttl"], "ttl")
	if hasTTL && !lifetime().MatchString(ttl.Value) {
		d.Fail(ttl.At, "ttl must be a duration such as 30m or 1h")
	}
	return credentials.Source{
		Kind:     VaultPKI,
		Location: strings.Trim(path.Value, "/"),
		Settings: Request{CommonName: name.Value, TTL: ttl.Value},
	}
}

// BindIssuer fills a task's parameters into the path and the common name.
func BindIssuer(s credentials.Source, params map[string]string) (credentials.Source, []error) {
	path, errs := vault.Kind.Bind(credentials.Source{Location: s.Location}, params)
	s.Location = path.Location
	if errs == nil && MountOf(s.Location) == "" {
		errs = append(errs, errors.New("vault_pki is the path at which a role issues; write MOUNT/issue/ROLE"))
	}
	request := source.SettingsOf[Request](s)
	name, err := param.Substitute(request.CommonName, params, param.CheckLiteral)
	if err != nil {
		errs = append(errs, fmt.Errorf("common_name %q: %w", errtext.Clip(request.CommonName), err))
	}
	request.CommonName = name
	s.Settings = request
	return s, errs
}

// PutIssuer adds the issuer's keys to a mapping. A policy's digest is taken of them, so their order must not change.
func PutIssuer(n *yaml.Node, s credentials.Source) {
	request := source.SettingsOf[Request](s)
	yamlnode.Put(n, "vault_pki", yamlnode.Text(s.Location))
	yamlnode.Put(n, "common_name", yamlnode.Text(request.CommonName))
	yamlnode.Put(n, "ttl", yamlnode.Optional(request.TTL))
}
