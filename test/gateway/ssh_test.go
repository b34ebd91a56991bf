package gateway_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/test/lab"
)

const sshPolicy = `canaries: [BAIT]
services:
  code:
    hosts: [git.test]
    protocol: ssh
    dial: %s
    host_keys: [%s]
    allow:
      - git push /acme/app refs/heads/agent/**
      - ssh exec **
      - {rule: ssh exec cat small, max_body: 100}
    ask: [git push /acme/app refs/heads/release]
    credential: {user: git, from: {file: %s}}
  api: {hosts: [api.test], allow: [GET /**], credential: {placeholder: TOKEN, from: {env: TEST_API_KEY}}}
`

// An sshOrigin takes one user's key. It notes each command with its input, which it also echoes.
type sshOrigin struct {
	*sandbox
	policy  string
	hostKey ssh.Signer
}

func newSSHKey() (ed25519.PrivateKey, ssh.Signer) {
	_, key, _ := ed25519.GenerateKey(nil)
	return key, must(ssh.NewSignerFromKey(key))
}

func publicLine(s ssh.Signer) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(s.PublicKey())))
}

func newSSHOrigin(t *testing.T) *sshOrigin {
	key, user := newSSHKey()
	keyFile := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(keyFile, pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, ""))), 0o600); err != nil {
		t.Fatal(err)
	}
	o := new(sshOrigin)
	_, o.hostKey = newSSHKey()
	config := &ssh.ServerConfig{PublicKeyCallback: func(c ssh.ConnMetadata, k ssh.PublicKey) (*ssh.Permissions, error) {
		if c.User() != "git" || !bytes.Equal(k.Marshal(), user.PublicKey().Marshal()) {
			return nil, errors.New("unknown key")
		}
		return new(ssh.Permissions), nil
	}}
	config.AddHostKey(o.hostKey)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	o.policy = fmt.Sprintf(sshPolicy, listener.Addr(), publicLine(o.hostKey), keyFile)
	o.sandbox = newHarness(t, o.policy).start(task.Identity{})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go o.serveConn(conn, config)
		}
	}()
	return o
}

func (o *sshOrigin) serveConn(conn net.Conn, config *ssh.ServerConfig) {
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for request := range channels {
		if channel, requests, err := request.Accept(); err == nil {
			go o.serveSession(channel, requests)
		}
	}
}

func (o *sshOrigin) serveSession(channel ssh.Channel, requests <-chan *ssh.Request) {
	for r := range requests {
		var payload struct{ Text string }
		_ = ssh.Unmarshal(r.Payload, &payload)
		_ = r.Reply(true, nil)
		switch {
		case r.Type == "signal":
			exit := struct {
				Name              string
				HasCore           bool
				Message, Language string
			}{Name: payload.Text, Message: secret}
			_, _ = channel.SendRequest("exit-signal", false, ssh.Marshal(exit))
			_ = channel.Close()
		case payload.Text == "wait":
			_, _ = io.WriteString(channel, "!")
		default:
			go o.runCommand(channel, payload.Text)
		}
	}
}

func (o *sshOrigin) runCommand(channel ssh.Channel, command string) {
	o.note("", 1)
	input, _ := io.ReadAll(channel)
	o.note(command+" < "+string(input), -1)
	if command == "leak" {
		input = []byte(secret)
		_, _ = channel.Stderr().Write(input)
	}
	if !strings.HasPrefix(command, "git") {
		_, _ = channel.Write(input)
	}
	_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
	_ = channel.Close()
}

// An earlyConn is a tunnel whose first bytes have been read with the answer to its CONNECT.
type earlyConn struct {
	net.Conn
	from io.Reader
}

func (c earlyConn) Read(p []byte) (int, error) { return c.from.Read(p) }

// dial connects with no key, and trusts only the given known_hosts.
func (o *sshOrigin) dial(knownHosts []byte) *ssh.Client {
	o.t.Helper()
	path := filepath.Join(o.t.TempDir(), "known_hosts")
	if err := os.WriteFile(path, knownHosts, 0o600); err != nil {
		o.t.Fatal(err)
	}
	conn, response := o.raw("CONNECT git.test:22 HTTP/1.1")
	config := &ssh.ClientConfig{User: "anyone", HostKeyCallback: must(knownhosts.New(path))}
	c, channels, requests, err := ssh.NewClientConn(earlyConn{conn, response.Body}, "git.test:22", config)
	if err != nil {
		o.t.Fatal(err)
	}
	return ssh.NewClient(c, channels, requests)
}

func (o *sshOrigin) connect() *ssh.Client { return o.dial(o.Trust.KnownHosts) }

// runSSH returns a command's output and its error.
func runSSH(c *ssh.Client, command, input string) string {
	session, err := c.NewSession()
	if err != nil {
		return err.Error()
	}
	defer session.Close()
	session.Stdin = strings.NewReader(input)
	out, err := session.CombinedOutput(command)
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return fmt.Sprintf("%s status %d", out, exit.ExitStatus())
	}
	return string(out)
}

func pushOf(refs ...string) (push string) {
	for i, ref := range refs {
		line := strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " refs/heads/" + ref
		if i == 0 {
			line += "\x00report-status"
		}
		push += fmt.Sprintf("%04x%s", len(line)+4, line)
	}
	return push + "0000PACK"
}

func TestSSHPushesAreJudgedByTheirRefs(t *testing.T) {
	o := newSSHOrigin(t)
	c := o.connect()
	const receive = "git-receive-pack 'acme/app.git'"
	runSSH(c, "git receive-pack acme/app.git", pushOf("agent/a"))
	o.wantSeen(receive + " < " + pushOf("agent/a"))
	o.awaitRecord(`"protocol":"ssh"`, "git push refs/heads/agent/a", `"verdict":"allow"`)

	want(t, runSSH(c, receive, pushOf("agent/a", "main")), "ng refs/heads/main exeat: ", "refused as a whole")
	want(t, runSSH(c, receive, "0009what\n0000"), "the git push cannot be judged", "status 255")
	o.wantSeen(receive+" < 0000", receive+" < 0000")
	for _, command := range []string{
		"/usr/bin/" + receive, "git -C . receive-pack app", "nice " + receive, receive + " x", "git update-ref a b",
		"sh -c 'git-rece''ive-pack app'", "git-upload-pack acme/app", "git-receive-pack --help", "true; " + receive,
	} {
		want(t, runSSH(c, command, pushOf("main")), "exeat: ", "status 255")
	}
	want(t, runSSH(c, "git-lfs-authenticate acme/app upload", ""), "{}")
	want(t, runSSH(c, "git-lfs-transfer acme/app upload", ""), "status 127")
	o.wantSeen()

	var pushing sync.WaitGroup
	pushing.Go(func() { runSSH(c, receive, pushOf("release")) })
	lab.Await(t, "the push to be held", func() bool { return len(must(o.Approvals(t.Context()))) > 0 })
	id := must(o.Approvals(t.Context()))[0].ID
	want(t, must(o.Approval(t.Context(), id)).Body, strings.Repeat("a", 40)+" refs/heads/release")
	want(t, runSSH(c, "cat", "meanwhile"), "meanwhile")
	o.wantSeen("cat < meanwhile")
	want(t, o.decideAs("ada", "approve", id), "approved")
	pushing.Wait()
	o.wantSeen(receive + " < " + pushOf("release"))
}

func TestSSHOutputIsScrubbedAndInputScreened(t *testing.T) {
	o := newSSHOrigin(t)
	c := o.connect()
	if got := runSSH(c, "leak", ""); got != strings.Repeat("X", 2*len(secret)) {
		t.Errorf("the sandbox got %q", got)
	}
	want(t, runSSH(c, "cat small", "fits"), "fits")
	o.takeSeen()
	want(t, runSSH(c, "echo "+o.Env["BAIT"], ""), "secret_in_request", "status 255")
	want(t, runSSH(c, "cat", o.Env["BAIT"]), "secret_in_request", "status 255")
	want(t, runSSH(o.connect(), "cat small", strings.Repeat("large", 30)), "max_body", "status 255")
	o.awaitStreams(0)
	seen := strings.Join(o.takeSeen(), "\n")
	if strings.Contains(seen, o.Env["BAIT"]) || strings.Contains(seen, "large") {
		t.Errorf("the origin saw %q", seen)
	}
}

// startWaiting starts a command that runs until it gets a signal.
func startWaiting(c *ssh.Client) (*ssh.Session, *bytes.Buffer) {
	session := must(c.NewSession())
	stderr := new(bytes.Buffer)
	session.Stderr = stderr
	stdout := must(session.StdoutPipe())
	if err := session.Start("wait"); err != nil {
		panic(err)
	}
	must(stdout.Read(make([]byte, 1)))
	return session, stderr
}

func TestSSHChannels(t *testing.T) {
	o := newSSHOrigin(t)
	c := o.connect()
	session, _ := startWaiting(c)
	if err := session.Signal(ssh.SIGTERM); err != nil {
		t.Fatal(err)
	}
	exit, ok := errors.AsType[*ssh.ExitError](session.Wait())
	if !ok || exit.Signal() != "TERM" || exit.Msg() != "" {
		t.Errorf("the command ended with %v", exit)
	}
	if _, _, err := c.SendRequest("keepalive@openssh.com", true, nil); err != nil {
		t.Error(err)
	}

	full := o.connect()
	for range 64 {
		must(full.NewSession())
	}
	want(t, runSSH(full, "cat", ""), "at most 64 channels")

	session, stderr := startWaiting(c)
	must(o.Kill(t.Context(), api.Comment{}))
	if session.Wait() == nil {
		t.Errorf("the command outlasted the kill switch: %s", stderr)
	}
}

func TestSSHHostKeys(t *testing.T) {
	o := newSSHOrigin(t)
	trusted := o.Trust.KnownHosts
	want(t, o.Env["GIT_SSH_COMMAND"], "GlobalKnownHostsFile", "ProxyCommand")
	want(t, string(must(os.ReadFile(o.Env["SSH_KNOWN_HOSTS"]))), string(trusted))
	want(t, runSSH(o.dial(trusted), "cat", "first"), "first")
	o.wantSeen("cat < first")

	// The gateway keeps its own key over a restart, and refuses an origin whose key is another.
	_, other := newSSHKey()
	o.stop()
	o.write("main.yaml", strings.Replace(o.policy, publicLine(o.hostKey), publicLine(other), 1))
	o.serve()
	o.sandbox = o.start(task.Identity{})
	want(t, runSSH(o.dial(trusted), "cat", "second"), "does not match host_keys",
		ssh.FingerprintSHA256(o.hostKey.PublicKey()), "status 255")
	o.wantSeen()
}
