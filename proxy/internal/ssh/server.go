package ssh

import (
	"crypto/rand"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/rules"
)

// serverVersion names OpenSSH, whose client tells only such a server that its output has been closed. Without that,
// "ssh HOST yes | head" would never end.
const serverVersion = "SSH-2.0-OpenSSH_compatible Exeat"

// serverConfig returns how the gateway appears to a client that has connected to host.
//
// The key signs its own certificate. A client that knows it as an authority neither compares nor stores the host's
// plain key, so no entry in a kept known_hosts gets in the way. The plain key is for clients without certificates.
func serverConfig(config Config, host rules.Host) (*ssh.ServerConfig, error) {
	plain, certified, err := hostSigners(config, host)
	if err != nil {
		return nil, &rules.Refusal{Reason: rules.InternalError, Message: "the gateway has no SSH host key"}
	}
	// The gateway knows the sandbox by its connection, so any user and any proof will do.
	server := &ssh.ServerConfig{
		ServerVersion:     serverVersion,
		NoClientAuth:      true,
		PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) { return nil, nil },
		PasswordCallback:  func(ssh.ConnMetadata, []byte) (*ssh.Permissions, error) { return nil, nil },
	}
	server.AddHostKey(certified)
	server.AddHostKey(plain)
	return server, nil
}

func hostSigners(config Config, host rules.Host) (plain, certified ssh.Signer, err error) {
	key, err := config.HostKey()
	if err != nil {
		return nil, nil, err
	}
	plain, err = ssh.NewSignerFromKey(key)
	if err != nil {
		return nil, nil, err
	}
	certificate := &ssh.Certificate{
		Key:             plain.PublicKey(),
		CertType:        ssh.HostCert,
		KeyId:           "exeat",
		ValidPrincipals: []string{bareName(host), bareName(host) + "."},
		ValidBefore:     ssh.CertTimeInfinity,
	}
	if err := certificate.SignCert(rand.Reader, plain); err != nil {
		return nil, nil, err
	}
	certified, err = ssh.NewCertSigner(certificate, plain)
	return plain, certified, err
}

// bareName returns a host as SSH writes it, with no brackets around an IPv6 address.
func bareName(host rules.Host) string { return strings.Trim(host.String(), "[]") }
