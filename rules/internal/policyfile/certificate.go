package policyfile

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/source/clientcert"
	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/source/vault"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
)

// A ClientCertificate is the value of client_certificate as it is written.
type ClientCertificate struct {
	credentials.ClientCertificate
	AllowWildcard bool
	At            strictyaml.Position
}

// addClientCertificate reads a service's client_certificate, if it has one.
func (d *decoder) addClientCertificate(s *Service, service strictyaml.Object) {
	const what = "client_certificate"
	n := service.Fields[what]
	if n == nil {
		return
	}
	if s.Protocol != "" && s.Protocol != protocol.CarrierPostgres {
		d.Failf(strictyaml.PositionOf(n), "the gateway makes no TLS connection of its own for protocol %s, so "+
			"client_certificate would have no effect; remove one of the two", s.Protocol)
		return
	}
	o := d.Object(n, what, "cert", "key", "vault_pki", "common_name", "ttl", "allow_wildcard")
	c := &ClientCertificate{At: o.At, AllowWildcard: d.Flag(o, "allow_wildcard")}
	misplaced := []string{"common_name", "ttl"}
	if o.Has("vault_pki") {
		misplaced = []string{"cert", "key"}
		c.Issuer = clientcert.DecodeIssuer(&d.Decoder, o, what)
	} else {
		examples := map[string]string{"cert": "{file: client.pem}", "key": "{file: client.key}"}
		d.RequireAll(o, what, examples, "cert", "key")
		c.Cert = d.Key(o, "cert")
		c.Key = d.Key(o, "key")
	}
	if i := slices.IndexFunc(misplaced, o.Has); i >= 0 {
		d.Failf(o.PositionOf(misplaced[i]), "client_certificate has either cert and key, or vault_pki and "+
			"common_name; remove %s", misplaced[i])
	}
	if s.Protocol != "" && s.Credential != nil && s.Credential.AllowPlaintext {
		d.Fail(o.At, "client_certificate needs TLS; remove allow_plaintext from the credential")
	}
	s.ClientCertificate = c
}

// Inputs lists the local variables, files and commands that the certificate is read from. It takes a nil c.
func (c *ClientCertificate) Inputs() []credentials.Input {
	switch {
	case c == nil:
		return nil
	case c.Issuer.Kind != "":
		return vault.Kind.Inputs(c.Issuer)
	}
	return slices.Concat(kinds.All.Inputs(c.Key), kinds.All.Inputs(c.Cert))
}

// ClientCertificateNode returns c as a policy file writes it. A policy's digest is taken of it.
func ClientCertificateNode(c credentials.ClientCertificate, onWildcard bool) *yaml.Node {
	n := yamlnode.BlockMap()
	if c.Issuer.Kind != "" {
		clientcert.PutIssuer(n, c.Issuer)
	} else {
		yamlnode.Put(n, "cert", kinds.All.Encode(c.Cert))
		yamlnode.Put(n, "key", kinds.All.Encode(c.Key))
	}
	yamlnode.Put(n, "allow_wildcard", yamlnode.Flag(onWildcard))
	return n
}
