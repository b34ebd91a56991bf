package sshkey

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/file"
	"github.com/exeat/exeat/rules/credentials"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey(seed byte) (text string, signer ssh.Signer) {
	key := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
	return string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, "")))), must(ssh.NewSignerFromKey(key))
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// fetchFile saves text as a key file, and fetches that as the broker does.
func fetchFile(t *testing.T, text string) (path string, _ *source.Lease, _ error) {
	t.Helper()
	spec := credentials.Source{Kind: file.Kind.Name, Location: filepath.Join(t.TempDir(), "id")}
	write(t, spec.Location, text)
	opened := must(file.Kind.NewProvider(source.Environment{}).Open(spec, nil))
	lease, err := Fetch(opened.Fetch, spec, func(source.Secret) {})(t.Context())
	return spec.Location, lease, err
}

func inUTF16(text string) string {
	encoded := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestAKeyIsReadHoweverItWasSaved(t *testing.T) {
	text, want := newKey(1)
	for name, saved := range map[string]string{
		"plain":            text,
		"no final newline": strings.TrimSpace(text),
		"CRLF and BOM":     "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":           inUTF16(text),
		"a comment":        "# my key\n" + text,
		"escaped":          strings.ReplaceAll(text, "\n", `\n`),
		"base64":           base64.StdEncoding.EncodeToString([]byte(text)),
	} {
		t.Run(name, func(t *testing.T) {
			_, lease, err := fetchFile(t, saved)
			if err != nil {
				t.Fatal(err)
			}
			signers := must(Signers(t.Context(), lease))
			signature := must(signers[0].Sign(rand.Reader, []byte("data")))
			if err := want.PublicKey().Verify([]byte("data"), signature); err != nil || len(signers) != 1 {
				t.Errorf("got %d signers, and %v", len(signers), err)
			}
		})
	}
}

func TestWhatIsNoUsableKeyNamesTheFix(t *testing.T) {
	text, signer := newKey(1)
	locked := must(ssh.MarshalPrivateKeyWithPassphrase(ed25519.NewKeyFromSeed(make([]byte, 32)), "", []byte("word")))
	for want, saved := range map[string]string{
		"has a passphrase": string(pem.EncodeToMemory(locked)),
		"is a public key":  string(ssh.MarshalAuthorizedKey(signer.PublicKey())),
		"cannot be read":   text[:100] + text[200:],
		"OpenSSH's format": "PuTTY-User-Key-File-3: ssh-ed25519\r\nEncryption: none\r\n",
	} {
		_, _, err := fetchFile(t, saved)
		if message := fmt.Sprint(err); !strings.Contains(message, want) || !strings.Contains(message, "ssh_agent") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func certify(key ssh.PublicKey) string {
	_, authority := newKey(9)
	certificate := &ssh.Certificate{Key: key, CertType: ssh.UserCert, ValidPrincipals: []string{"git"}}
	if err := certificate.SignCert(rand.Reader, authority); err != nil {
		panic(err)
	}
	return string(ssh.MarshalAuthorizedKey(certificate))
}

func TestRSAAndTheCertificateBesideIt(t *testing.T) {
	key := must(rsa.GenerateKey(rand.Reader, 1024))
	block := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}
	path, lease, err := fetchFile(t, string(pem.EncodeToMemory(block)))
	if err != nil {
		t.Fatal(err)
	}
	write(t, path+"-cert.pub", certify(must(ssh.NewPublicKey(&key.PublicKey))))
	signers := must(Signers(t.Context(), lease))
	if len(signers) != 2 || signers[0].PublicKey().Type() != ssh.CertAlgoRSAv01 {
		t.Fatalf("got %v", signers)
	}
	for _, signer := range signers {
		multiple := signer.(ssh.MultiAlgorithmSigner)
		if got := must(signer.Sign(rand.Reader, nil)).Format; got != ssh.KeyAlgoRSASHA512 {
			t.Errorf("it signs with %s", got)
		}
		if _, err := multiple.SignWithAlgorithm(rand.Reader, nil, ssh.KeyAlgoRSA); err == nil {
			t.Error("it signs with SHA-1")
		}
		if got := fmt.Sprint(multiple.Algorithms()); got != "[rsa-sha2-512 rsa-sha2-256]" {
			t.Errorf("it offers %s", got)
		}
	}

	_, other := newKey(2)
	write(t, path+"-cert.pub", certify(other.PublicKey()))
	if signers := must(Signers(t.Context(), lease)); len(signers) != 1 {
		t.Errorf("with another key's certificate there are %d signers", len(signers))
	}
}

// FuzzParse checks that no error quotes the text, which may be a secret.
func FuzzParse(f *testing.F) {
	text, signer := newKey(1)
	f.Add(text)
	f.Add(certify(signer.PublicKey()))
	f.Add("-----BEGIN planted-----\nAAAA\n-----END planted-----\n")
	f.Fuzz(func(t *testing.T, text string) {
		_, privateErr := Parse(source.UncheckedSecret(text))
		key, publicErr := ParsePublicKey([]byte(text))
		if shown := fmt.Sprint(privateErr, publicErr); strings.Contains(shown, "planted") {
			t.Fatal(shown)
		}
		if publicErr == nil && Bare(key) == nil {
			t.Fatal("there is neither a key nor an error")
		}
	})
}
