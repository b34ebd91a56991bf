package ssh

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"io/fs"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/exeat/exeat/rules"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newSigner() ssh.Signer {
	return must(ssh.NewSignerFromKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
}

func lineOf(s ssh.Signer) string { return string(ssh.MarshalAuthorizedKey(s.PublicKey())) }

// keysIn returns what one known_hosts file says of git.test:2222.
func keysIn(text string) *hostKeys {
	dest := rules.Destination{Host: must(rules.ParseHost("git.test")), Port: 2222}
	return must(findHostKeys(new(rules.Service), dest, func(path string) ([]byte, error) {
		if path != knownHostsPaths()[0] {
			return nil, fs.ErrNotExist
		}
		return []byte(text), nil
	}))
}

func TestKnownHosts(t *testing.T) {
	host := newSigner()
	authority := newSigner()
	certify := func(change func(*ssh.Certificate)) ssh.PublicKey {
		c := &ssh.Certificate{
			Key:             host.PublicKey(),
			CertType:        ssh.HostCert,
			ValidPrincipals: []string{"git.test"},
			ValidBefore:     ssh.CertTimeInfinity,
		}
		change(c)
		if err := c.SignCert(rand.Reader, authority); err != nil {
			t.Fatal(err)
		}
		return c
	}
	plain := host.PublicKey()
	valid := certify(func(*ssh.Certificate) {})
	const unknown, changed, revoked = "is not in known_hosts", "does not match known_hosts", "is revoked"
	fill := strings.NewReplacer("HOST", lineOf(host), "AUTHORITY", lineOf(authority), "OTHER", lineOf(newSigner()))
	for _, c := range []struct {
		file    string
		shown   ssh.PublicKey
		refusal string
	}{
		{"[git.test]:2222 HOST", plain, ""},
		{"\ufeff[GIT.test]:2222,other HOST\r\n", plain, ""},
		{"# note\nbroken line here\n@future * OTHER*.t?st HOST", plain, ""},
		{knownhosts.HashHostname("[git.test]:2222") + " HOST", plain, ""},
		{"git.test HOST", valid, ""},
		{"@cert-authority *.test AUTHORITY", valid, ""},
		{"@cert-authority * AUTHORITYgit.test HOST", plain, ""},
		{"", plain, unknown},
		{"#git.test HOST", plain, unknown},
		{"[git.test]:22222 HOST", plain, unknown},
		{knownhosts.HashHostname("other.test") + " HOST", plain, unknown},
		{"*.test,!git.test HOST", plain, unknown},
		{"[git.test]:2222 OTHERgit.test HOST", plain, changed},
		{"git.test AUTHORITY", valid, changed},
		{"@cert-authority * HOST", plain, unknown},
		{"@cert-authority other.test AUTHORITY", valid, unknown},
		{"@cert-authority * AUTHORITY", certify(func(c *ssh.Certificate) { c.ValidBefore = 1 }), unknown},
		{"@cert-authority * AUTHORITY", certify(func(c *ssh.Certificate) { c.CertType = ssh.UserCert }), unknown},
		{"@cert-authority * AUTHORITY", certify(func(c *ssh.Certificate) { c.ValidPrincipals[0] = "a" }), unknown},
		{"git.test HOST@revoked * HOST", plain, revoked},
		{"@cert-authority * AUTHORITY@revoked * HOST", valid, revoked},
		{"@cert-authority * AUTHORITY@revoked * AUTHORITY", valid, revoked},
	} {
		err := keysIn(fill.Replace(c.file)).check(c.shown)
		if (err == nil) != (c.refusal == "") || (err != nil && !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("with %q and a %s: %v, want %q", c.file, c.shown.Type(), err, c.refusal)
		}
	}
}

func TestTheAlgorithmOfAKnownKeyComesFirst(t *testing.T) {
	for file, want := range map[string]string{
		"git.test ":          ssh.KeyAlgoECDSA256,
		"other.test ":        ssh.KeyAlgoED25519,
		"@cert-authority * ": ssh.CertAlgoED25519v01,
		"@cert-authority * " + lineOf(newSigner()) + "git.test ": ssh.CertAlgoECDSA256v01,
	} {
		if got := keysIn(file + lineOf(newSigner())).algorithms(); got[0] != want {
			t.Errorf("with %q the gateway asks for %q", file, got)
		}
	}
}

func TestAKnownHostsFileThatIsRefusedStopsTheLogin(t *testing.T) {
	_, err := findHostKeys(new(rules.Service), rules.Destination{}, func(string) ([]byte, error) {
		return nil, errors.New("a sandbox could have changed it")
	})
	if err == nil || !strings.Contains(err.Error(), "could have changed") {
		t.Errorf("got %v", err)
	}
}
