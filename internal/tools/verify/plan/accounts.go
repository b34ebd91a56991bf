package plan

import (
	"crypto/ed25519"
	"encoding/pem"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules"
)

const (
	// sshKeyVariable has the key with which the gateway logs in to each of the lab's SSH servers.
	sshKeyVariable = "FAKE_SSH_KEY"
	// fakeUser stands for a user that the real source gives with its password.
	fakeUser = "fake_user"
)

// SSHKeys are those of the lab's SSH servers.
type SSHKeys struct {
	Host ssh.Signer
	// User is the key that the gateway has.
	User ssh.PublicKey
}

// mockAccounts has the services with protocol postgres or ssh log in to the lab's servers. It follows fakeSecrets.
func (p *Plan) mockAccounts(root *yaml.Node) error {
	for _, service := range members(member(root, "services")) {
		credential := member(service, "credential")
		protocol := rules.Protocol(member(service, "protocol").Value)
		if protocol == rules.Postgres && credential.Kind != 0 && member(credential, "user").Kind == 0 {
			yamlnode.Put(credential, "user", yamlnode.Text(fakeUser))
		}
		if protocol != rules.SSH {
			continue
		}
		if err := p.makeSSHKeys(); err != nil {
			return err
		}
		hostKey := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(p.SSH.Host.PublicKey())))
		remove(service, "host_keys")
		yamlnode.Put(service, "host_keys", yamlnode.TextList([]string{hostKey}))
		member(member(credential, "from"), "env").Value = sshKeyVariable
	}
	return nil
}

// makeSSHKeys makes the keys, unless the plan has them.
func (p *Plan) makeSSHKeys() error {
	if p.SSH.Host != nil {
		return nil
	}
	_, hostKey, _ := ed25519.GenerateKey(nil) // The system's generator never fails.
	public, private, _ := ed25519.GenerateKey(nil)
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return err
	}
	p.Secrets[sshKeyVariable] = string(pem.EncodeToMemory(block))
	p.SSH.User, err = ssh.NewPublicKey(public)
	if err != nil {
		return err
	}
	p.SSH.Host, err = ssh.NewSignerFromKey(hostKey)
	return err
}
