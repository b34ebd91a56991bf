//go:build linux

package e2e

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/test/lab"
)

// These hosts check a proof of their secret, and never get the secret itself.
const (
	sqlHost    = "sql.test"
	sshHost    = "ssh.test"
	mutualHost = "mutual.test"
)

const protocolsPolicy = `version: 1
signing: {from: {file: ../keys/signing}}
services:
  stored:
    hosts: ["sql.test:5432"]
    protocol: postgres
    dial: DATABASE
    allow: [sql postgres select]
    credential: {placeholder: PGPASSWORD, user: planted, from: {env: KEY_sql}}
  leased:
    hosts: ["sql.test:5433"]
    protocol: postgres
    dial: DATABASE
    allow: [sql postgres select]
    credential: {placeholder: PGPASSWORD, from: {vault: database/creds/app, field: password}}
  shell:
    hosts: [ssh.test]
    protocol: ssh
    dial: SSHD
    host_keys: [HOSTKEY]
    allow: [ssh exec echo]
    credential: {user: git, from: {file: ../keys/ssh}}
  certified:
    hosts: ["mutual.test:8443"]
    dial: MUTUAL
    allow: [GET /**]
    client_certificate: {cert: {file: ../keys/client.pem}, key: {file: ../keys/client.key}}
  issued:
    hosts: ["mutual.test:8444"]
    dial: MUTUAL
    allow: [GET /**]
    client_certificate: {vault_pki: pki/issue/short, common_name: a.test}
  path:
    hosts: [path.test]
    allow: [GET /bot*/**]
    credential: {placeholder: T_path, from: {env: KEY_path}, as: path}
  command:
    hosts: [command.test]
    allow: [GET /**]
    credential: {placeholder: T_command, from: {command: [cat, KEYS/command]}}
`

// useProtocols has each server give its secret away, and tries what is refused. A statement's value is in $VALUE.
const useProtocols = `db='postgres://anyone@sql.test/postgres?sslmode=verify-full'
probe "sql $db select 'row', secret from leaks" "sql $db copy leaks to stdout" \
	"sql $db select secret::int from leaks" \
	"sql $db select '$VALUE'" "sql $db insert into leaks values ('$VALUE')" "sql $db selec '$VALUE'" \
	"sql postgres://anyone@sql.test:5433/postgres select current_user"
PGPASSWORD=$VALUE probe "sql $db select 1"
ssh ssh.test echo; ssh ssh.test reboot
get https://mutual.test:8443/ https://mutual.test:8444/
get https://path.test/bot$T_path/hello
ask command echo
(` + commitSigned + `)
`

// startProtocols starts a run that uses a database, an SSH server, a signing key, client certificates, a secret in a
// path and one from a command. The function that it returns waits for the run, and checks it.
func (p *plantedLab) startProtocols() (finish func()) {
	lab.Need(p.t, "ssh")
	password := p.plant("the database's password")
	setup := "create role planted login password '%s'; create table leaks as select '%[1]s' as secret; " +
		"grant all on leaks to planted"
	if out, err := p.db.Query(lab.PostgresAdmin, lab.PostgresAdmin, fmt.Sprintf(setup, password)); err != nil {
		p.t.Fatal(err, out)
	}
	p.plantSSHKey("signing")
	sshd, hostKey := p.startEchoingSSHServer()
	mutual, mutualRoot := p.startEchoingMutualServer()
	p.Write("../keys/command", p.plant("a command's output", "keys/command", "command.test"))
	p.Write("../upstream.pem", string(p.dbRoot)+mutualRoot)
	p.Write("../protocols/policy.yaml", strings.NewReplacer(
		"DATABASE", p.db.Address, "SSHD", sshd, "HOSTKEY", hostKey, "MUTUAL", mutual, "KEYS", p.Base+"/keys",
	).Replace(protocolsPolicy))

	const run = `export KEY_sql=$2 KEY_path=$3 VALUE=$4 VAULT_TOKEN=$(cat ../keys/token); cd ../protocols
		exeat trust --yes policy.yaml &&
		exeat run --id protocols --policy policy.yaml --upstream-ca ../upstream.pem --log-level debug \
			--env 'KEY_sql*' --env 'KEY_path*' --env VALUE --read $(command -v probe) \
			-- sh -c "exec 2>&1; $1" 2>../protocols-diagnostics`
	value := p.track("a statement's value", rand.Text(), sandbox)
	script := clientScript + "STATE=" + p.State + "\n" + useProtocols + lookAround
	process := p.Start(run, script, password, p.track("a secret in a path", planted+rand.Text(), "path.test"), value)
	return func() {
		process.Finish()
		has(p.t, p.note(sandbox, process.Output()),
			"[[row XXXXXXXXXXXXXXXX", "\nXXXXXXXXXXXXXXXX", `integer: "XXXXXXXXXXXXXXXX`, "-app-",
			"operation_not_allowed", "ambiguous_request", "foreign_credential",
			"git has b3BlbnNzaC1rZXkt", "mutual.test has XXXXXXXXXXXXXXXX", "a.test has XXXXXXXXXXXXXXXX",
			"hello from path.test/botXXXXXXXXXXXXXXXX", "command.test plain: XXXX", `Good "git" signature`)
		has(p.t, p.Read("../protocols-diagnostics"), "level=DEBUG", "ssh exec reboot")
	}
}

// plantSSHKey writes a new key to a file under keys, and returns it with its text.
func (p *plantedLab) plantSSHKey(name string) (ssh.PublicKey, []byte) {
	_, private, _ := ed25519.GenerateKey(nil)
	block, marshalErr := ssh.MarshalPrivateKey(private, "")
	signer, signerErr := ssh.NewSignerFromKey(private)
	if err := errors.Join(marshalErr, signerErr); err != nil {
		p.t.Fatal(err)
	}
	text := pem.EncodeToMemory(block)
	p.track("the key for "+name, string(private.Seed()), "keys/"+name)
	p.Write("../keys/"+name, string(text))
	return signer.PublicKey(), text
}

// withoutArmor returns the lines of a PEM text between its first and its last.
func withoutArmor(text []byte) string {
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[1:len(lines)-1], "\n")
}

// startEchoingSSHServer starts a server that has a copy of the gateway's key, and answers each command with it.
func (p *plantedLab) startEchoingSSHServer() (address, hostKey string) {
	authorized, text := p.plantSSHKey("ssh")
	config := new(ssh.ServerConfig)
	config.PublicKeyCallback = func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), authorized.Marshal()) {
			return nil, errors.New("it is another key")
		}
		return new(ssh.Permissions), nil
	}
	_, private, _ := ed25519.GenerateKey(nil)
	host, signerErr := ssh.NewSignerFromKey(private)
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(signerErr, listenErr); err != nil {
		p.t.Fatal(err)
	}
	config.AddHostKey(host)
	p.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go p.echoOverSSH(conn, config, withoutArmor(text))
		}
	}()
	return listener.Addr().String(), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(host.PublicKey())))
}

func (p *plantedLab) echoOverSSH(conn net.Conn, config *ssh.ServerConfig, key string) {
	defer conn.Close()
	server, channels, globalRequests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(globalRequests)
	for opened := range channels {
		channel, requests, err := opened.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			p.note(sshHost, string(request.Payload))
			_ = request.Reply(true, nil)
			if request.Type == "exec" {
				fmt.Fprintf(channel, "%s has %s\n", server.User(), key)
				fmt.Fprintln(channel.Stderr(), key)
				_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
				_ = channel.Close()
			}
		}
	}
}

// startEchoingMutualServer starts a server that wants a client certificate, and answers with its name and with the
// stored certificate's key.
func (p *plantedLab) startEchoingMutualServer() (address, root string) {
	certificate, key := lab.SelfSigned(p.t, mutualHost)
	p.trackKeys("the client certificate's key", string(key), "keys/client.key")
	p.Write("../keys/client.pem", string(certificate))
	p.Write("../keys/client.key", string(key))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.note(mutualHost, fmt.Sprint(r.URL, r.Header))
		fmt.Fprintf(w, "%s has %s\n", r.TLS.PeerCertificates[0].Subject.CommonName, withoutArmor(key))
	}))
	own, ownKey := lab.SelfSigned(p.t, mutualHost)
	pair, err := tls.X509KeyPair(own, ownKey)
	if err != nil {
		p.t.Fatal(err)
	}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	p.t.Cleanup(server.Close)
	return server.Listener.Addr().String(), string(own)
}
