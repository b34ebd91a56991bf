package rules_test

import (
	"slices"
	"testing"

	"github.com/exeat/exeat/rules"
)

func TestAClientCertificateIsPartOfTheRoute(t *testing.T) {
	file, err := rules.Parse("policy.yaml", []byte(`version: 1
services:
  api: {hosts: [api.test], allow: [GET /ruled], client_certificate: {cert: {env: CERT}, key: {env: KEY}}}
  mesh: {hosts: [mesh.test], allow: [GET /**], client_certificate: {vault_pki: pki/issue/a, common_name: "${task}"}}
`))
	if err != nil {
		t.Fatal(err)
	}
	bind := func(task string) *rules.Policy {
		o := rules.Options{Params: map[string]string{"task": task}, Allow: []string{"api.test/extra"}, Learn: true}
		policy, err := file.Bind(o)
		if err != nil {
			t.Fatal(err)
		}
		return policy
	}
	policy := bind("one")
	for url, want := range map[string]bool{
		"https://api.test/ruled":      true,
		"https://api.test/extra":      true,
		"https://api.test/learnt":     false,
		"https://api.test:8443/ruled": false,
		"http://api.test/ruled":       false,
	} {
		request, _ := rules.ParseRequest("GET", url)
		v := policy.Decide(request)
		if !v.Allowed() || v.Service.PresentsCertificateTo(request.Destination) != want {
			t.Errorf("%s: got %v, and want it allowed with a certificate: %t", url, v.Action, want)
		}
	}
	if policy.Digest() == bind("two").Digest() {
		t.Error("the digest does not cover the common name")
	}
	if !slices.Contains(policy.SecretVariables(), "KEY") {
		t.Error("the key's variable is not a secret")
	}
}

func TestTokenGuardsGoWithEveryWayToAuthenticate(t *testing.T) {
	for _, identity := range []string{
		"client_certificate: {cert: {env: CERT}, key: {env: KEY}}",
		"credentials: [{placeholder: A, from: {env: A}}, {placeholder: B, from: {env: B}, as: {header: X-B}}]",
	} {
		text := "version: 1\nservices: {api: {hosts: api.test, allow: GET /, token_paths: [/session], " +
			"secret_fields: [key], " + identity + "}}"
		policy, err := rules.Recipe{Source: []byte(text)}.Bind()
		if err != nil {
			t.Fatal(err)
		}
		again, err := rules.Recipe{Source: []byte(policy.YAML())}.Bind()
		if err != nil || again.Digest() != policy.Digest() {
			t.Errorf("%v: the guards are not in:\n%s", err, policy.YAML())
		}
	}
}
