package ssh

import (
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	sshrule "github.com/exeat/exeat/internal/protocol/ssh"
)

func FuzzReadCommand(f *testing.F) {
	for _, text := range []string{
		"uptime", "git-upload-pack '/acme/app.git'", "git receive-pack app", "git-lfs-transfer app upload",
		"echo 'a b' \\!", "env git-receive-pack app", "git-upload-archive '~ada/app'", "git",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := readCommand(text)
		if err != nil || c.isLFS() || len(c.text) > sshrule.MaxCommand {
			return
		}
		again, err := readCommand(c.text)
		if err != nil || again.text != c.text || again.repository != c.repository {
			t.Errorf("%+v is sent as %+v, %v", c, again, err)
		}
		if c.operation.Verb == sshrule.Exec && strings.Contains(c.text, "receive-pack") {
			t.Errorf("%q is left to ssh exec rules", c.text)
		}
	})
}

func FuzzReadForward(f *testing.F) {
	f.Add(ssh.Marshal(tcpChannel{Host: "DB.test", Port: 5432, FromHost: "data"}))
	f.Add(ssh.Marshal(tcpChannel{Host: "::1", Port: 80}))
	f.Add(ssh.Marshal(socketChannel{Path: "/run/app.sock", Reserved: "data"}))
	f.Add(ssh.Marshal(tcpAddress{Host: "*", Port: 8080}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, kind := range []string{directTCP, directSocket} {
			name, sent, err := readForward(kind, data)
			if again, _, _ := readForward(kind, sent); err == nil && again != name {
				t.Errorf("%q is judged, and %q is sent", name, again)
			}
		}
		l, name, err := readListen(data)
		if _, again, _ := readListen(ssh.Marshal(l.sent)); err == nil && again != name {
			t.Errorf("%q is judged, and %q is sent", name, again)
		}
	})
}

func FuzzKnownHosts(f *testing.F) {
	f.Add("@cert-authority *.test,!a.test " + lineOf(newSigner()))
	f.Add("|1|AAAA|AAAA " + lineOf(newSigner()) + "[git.test]:2222 " + lineOf(newSigner()))
	stranger := newSigner().PublicKey()
	f.Fuzz(func(t *testing.T, text string) {
		if keysIn(text).check(stranger) == nil {
			t.Errorf("%q accepts a key that it does not have", text)
		}
	})
}
