package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

func bindSigning(t *testing.T, text string) *rules.Policy {
	t.Helper()
	file, err := rules.Parse("/work/policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	policy, err := file.Bind(rules.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestMisplacedSSHKeysAreRejected(t *testing.T) {
	const api = "services: {api: {hosts: api.test, allow: GET /, credential: {placeholder: T, from: %s}}}"
	const db = "services: {db: {hosts: db.test, protocol: postgres, credential: {always: true, user: u, from: %s}}}"
	const code = "services: {code: {hosts: git.test, protocol: ssh, credential: {user: git, from: %s}}}"
	const signing = "signing: {from: %s}"
	for _, c := range []struct{ place, from, want string }{
		{api, "{ssh_agent: work}", "ssh_agent gives an SSH key, which cannot be used here"},
		{db, "{vault_ssh: ssh/sign/a}", "vault_ssh gives an SSH key, which cannot be used here"},
		{api, "{github_app: {app_id: 1, key: {ssh_agent: work}}}", "ssh_agent gives an SSH key"},
		{code, "{vault_ssh: ssh/roles/a}", "write MOUNT/sign/ROLE"},
		{code, "{vault_ssh: ssh/sign/../../sys/seal}", "the path"},
		{code, "{ssh_agent: work, field: a}", "field does not go with ssh_agent"},
		{code, "{oauth2: {}}", "oauth2"},
		{signing, "{vault_ssh: ssh/sign/a}", "nobody could verify"},
		{signing, "{ssh_agent: ''}", "ssh_agent"},
		{signing, "{ssh_agent: '-----BEGIN OPENSSH PRIVATE KEY-----'}", "takes the public key"},
		{"signing: %s", "{}", "from"},
		{"signing: %s", "", "from"},
	} {
		_, err := rules.Parse("policy.yaml", fmt.Appendf(nil, "version: 1\n"+c.place, c.from))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.from, err, c.want)
		}
	}
}

func TestSigningIsPartOfAPolicy(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDtqJ7zOtqQtYqOo0CpvDXNlMhV3HeJDpjrASKGLWdop me"
	digests := map[string]bool{bindSigning(t, "version: 1").Digest(): true}
	for _, from := range []string{"{env: KEY}", "{file: id}", "{ssh_agent: id.pub}", "{ssh_agent: " + key + "}"} {
		policy := bindSigning(t, "version: 1\nsigning: {from: "+from+"}")
		if digests[policy.Digest()] || bindSigning(t, policy.YAML()).Digest() != policy.Digest() {
			t.Errorf("%s is not in the digest, or not in:\n%s", from, policy.YAML())
		}
		digests[policy.Digest()] = true
	}
	if got := bindSigning(t, "version: 1\nsigning: {from: {env: KEY}}").SecretVariables(); len(got) != 1 {
		t.Errorf("the secret variables are %q", got)
	}
	file, err := rules.Parse("/work/policy.yaml", []byte("version: 1\nsigning: {from: {file: id}}"))
	if err != nil || !slices.Contains(file.SecretInputs(), credentials.Input{File: "/work/id"}) {
		t.Errorf("the key's file is not among the inputs: %v", err)
	}
}

func TestAChildSignsOnlyIfAllItsParentsMay(t *testing.T) {
	signs := bindSigning(t, "version: 1\nsigning: {from: {env: KEY}}")
	plain := bindSigning(t, "version: 1")
	parent := rules.Bound{Owner: "parent task a", Policy: signs}
	if err := signs.Within(parent).CheckSignature(); err != nil {
		t.Fatal(err)
	}
	if plain.Within(parent).CheckSignature() == nil {
		t.Error("a child signs with no key of its own")
	}
	err := signs.Within(parent, rules.Bound{Owner: "parent task b", Policy: plain}).CheckSignature()
	if !strings.Contains(fmt.Sprint(err), "parent task b") {
		t.Errorf("got %v", err)
	}
}

func TestACommandForTheSigningKeyIsPointedOut(t *testing.T) {
	file, err := rules.Parse("policy.yaml", []byte("version: 1\nsigning: {from: {command: [op, read, key]}}"))
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(file.Review()); !strings.Contains(got, "runs a program outside the sandbox") {
		t.Errorf("the warnings are %s", got)
	}
}
