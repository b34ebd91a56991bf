package sshagent

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/sshkey"
	"github.com/exeat/exeat/rules/credentials"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey(seed byte) (ed25519.PrivateKey, ssh.PublicKey) {
	key := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
	return key, must(ssh.NewPublicKey(key.Public()))
}

// keyring returns an agent with a key for each comment. Their seeds count from 0.
func keyring(comments ...string) agent.ExtendedAgent {
	ring := agent.NewKeyring().(agent.ExtendedAgent)
	for i, comment := range comments {
		key, _ := newKey(byte(i))
		must(0, ring.Add(agent.AddedKey{PrivateKey: key, Comment: comment}))
	}
	return ring
}

// useSocket points SSH_AUTH_SOCK into a new directory, which it returns.
func useSocket(t *testing.T) string {
	t.Helper()
	dir := must(os.MkdirTemp("", "agent")) //nolint:usetesting // The path of a socket must be short.
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	t.Setenv(socketVariable, dir+"/s")
	return dir
}

func startAgent(t *testing.T, a agent.Agent) (stop func()) {
	t.Helper()
	l := must(net.Listen("unix", os.Getenv(socketVariable)))
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = agent.ServeAgent(a, conn) // It ends with the connection.
			_ = conn.Close()
		}
	})
	stop = func() {
		_ = l.Close()
		serving.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func fetch(ctx context.Context, location string) (*source.Lease, error) {
	opened, err := provider{}.Open(credentials.Source{Location: location}, nil)
	if err != nil {
		return nil, err
	}
	return opened.Fetch(ctx)
}

func TestANamePicksExactlyOneKey(t *testing.T) {
	dir := useSocket(t)
	ring := keyring("twice", "work", "twice")
	private, want := newKey(1)
	certificate := &ssh.Certificate{Key: want, CertType: ssh.UserCert, ValidPrincipals: []string{"git"}}
	must(0, certificate.SignCert(rand.Reader, must(ssh.NewSignerFromKey(private))))
	must(0, ring.Add(agent.AddedKey{PrivateKey: private, Certificate: certificate, Comment: "work"}))
	startAgent(t, ring)
	line := string(ssh.MarshalAuthorizedKey(want))
	must(0, os.WriteFile(dir+"/id.pub", []byte("\ufeff"+strings.TrimSpace(line)+" me\r\n"), 0o600))

	for _, name := range []string{"work", ssh.FingerprintSHA256(want), line, dir + "/id.pub", dir + "/id"} {
		signers := must(sshkey.Signers(t.Context(), must(fetch(t.Context(), name))))
		if len(signers) != 2 || signers[0].PublicKey().Type() != ssh.CertAlgoED25519v01 {
			t.Fatalf("%s gives %v", name, signers)
		}
		for _, signer := range signers {
			if err := want.Verify([]byte("data"), must(signer.Sign(rand.Reader, []byte("data")))); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
	for name, want := range map[string]string{
		"twice":           "2 of the agent's keys have that comment",
		"wor":             "no such key",
		"SHA256:absent":   "no such key",
		dir + "/none.pub": "no such file",
	} {
		if _, err := fetch(t.Context(), name); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestAnAgentMayRestart(t *testing.T) {
	useSocket(t)
	stop := startAgent(t, keyring("work"))
	lease := must(fetch(t.Context(), "work"))
	signer := must(lease.Signers(t.Context()))[0]
	stop()
	if _, err := signer.Sign(rand.Reader, nil); !errors.As(err, new(*sshkey.SignError)) {
		t.Errorf("without an agent: %v", err)
	}

	stop = startAgent(t, keyring())
	if _, err := lease.Signers(t.Context()); !strings.Contains(fmt.Sprint(err), "load it with ssh-add") {
		t.Errorf("with an empty agent: %v", err)
	}
	stop()

	// The comment has moved to another key, and the lease keeps its own.
	startAgent(t, keyring("old", "work"))
	_, want := newKey(0)
	signer = must(lease.Signers(t.Context()))[0]
	if err := want.Verify(nil, must(signer.Sign(rand.Reader, nil))); err != nil {
		t.Error(err)
	}
}

// A confirmingAgent calls ask before it signs.
type confirmingAgent struct {
	agent.ExtendedAgent
	ask func() error
}

func (a confirmingAgent) SignWithFlags(key ssh.PublicKey, data []byte, _ agent.SignatureFlags) (*ssh.Signature, error) {
	if err := a.ask(); err != nil {
		return nil, err
	}
	return a.Sign(key, data)
}

func TestAnAgentThatAsksForConfirmation(t *testing.T) {
	useSocket(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	answers := make(chan error, 2)
	defer close(answers)
	startAgent(t, confirmingAgent{keyring("work"), func() error {
		if len(answers) == 0 {
			cancel() // Nobody answers, and the task ends.
		}
		return <-answers
	}})
	signer := must(must(fetch(ctx, "work")).Signers(ctx))[0]
	answers <- nil
	answers <- errors.New("declined")
	must(signer.Sign(rand.Reader, nil))
	if _, err := signer.Sign(rand.Reader, nil); !strings.Contains(fmt.Sprint(err), "asks for confirmation") {
		t.Errorf("when it is declined: %v", err)
	}
	if _, err := signer.Sign(rand.Reader, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("when nobody answers: %v", err)
	}
}

func TestAHungAgentIsGivenUp(t *testing.T) {
	useSocket(t)
	l := must(net.Listen("unix", os.Getenv(socketVariable)))
	defer l.Close()
	err := client{socket: l.Addr().String()}.call(t.Context(), listTimeout/100, func(a agent.ExtendedAgent) error {
		_, err := a.List()
		return err
	})
	if !strings.Contains(fmt.Sprint(err), "did not answer in time") {
		t.Errorf("got %v", err)
	}
}
