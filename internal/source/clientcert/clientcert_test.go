package clientcert_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/clientcert"
	"github.com/exeat/exeat/test/lab"
)

type host struct{ source.Host }

func (host) NewScrubList() func(source.Secret) { return func(source.Secret) {} }

// read passes the two texts through all that a stored certificate goes through.
func read(cert, key string) (*tls.Certificate, error) {
	var halves []*tls.Certificate
	for _, half := range [][2]string{{clientcert.RoleCert, cert}, {clientcert.RoleKey, key}} {
		fetch := func(context.Context) (*source.Lease, error) {
			secret, err := source.ParseSecret(half[1])
			return &source.Lease{Secret: secret}, err
		}
		lease, err := clientcert.Fetch(half[0], fetch, host{})(context.Background())
		if err != nil {
			return nil, err
		}
		halves = append(halves, lease.Certificate())
	}
	return clientcert.Join(halves[0], halves[1])
}

func selfSigned(t testing.TB) (cert, key string) {
	certPEM, keyPEM := lab.SelfSigned(t, "client.test")
	return string(certPEM), string(keyPEM)
}

func TestTheUsualFormsAreRead(t *testing.T) {
	cert, key := selfSigned(t)
	issuer, _ := selfSigned(t)
	for name, change := range map[string]func(string) string{
		"as it is": func(text string) string { return text },
		"CRLF":     func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"preamble": func(text string) string { return "Bag Attributes\n    localKeyID: 01\n" + text },
		"escaped":  func(text string) string { return strings.ReplaceAll(text, "\n", `\n`) },
		"base64":   func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
		"one file": func(string) string { return key + cert + issuer },
	} {
		if got, err := read(change(cert+issuer), change(key)); err != nil || len(got.Certificate) != 2 {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatCannotBePresentedIsExplained(t *testing.T) {
	cert, key := selfSigned(t)
	other, _ := selfSigned(t)
	legacy := strings.Replace(key, "KEY-----\n", "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n", 1)
	for _, c := range []struct{ cert, key, want string }{
		{other + cert, key, "first in its chain"},
		{cert, strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE"), "passphrase"},
		{cert + "\ufeff" + other, key, "byte order mark"},
		{strings.TrimSpace(cert) + other, key, "line break"},
		{cert + other[:200], key, "damaged"},
		{cert, legacy, "passphrase"},
		{key, cert, "no certificate"},
		{cert, cert, "no private key"},
		{"\x30\x82\x01\x02", key, "must be PEM"},
	} {
		if _, err := read(c.cert, c.key); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	whole, err := read(cert, key)
	if err != nil {
		t.Fatal(err)
	}
	wants := map[time.Duration]string{0: "<nil>", 48 * time.Hour: "expired", -48 * time.Hour: "clock"}
	for offset, want := range wants {
		if err := clientcert.CheckDates(whole.Leaf, time.Now().Add(offset)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	cert, key := selfSigned(f)
	f.Add(cert, key)
	f.Fuzz(func(t *testing.T, cert, key string) {
		if whole, err := read(cert, key); err == nil && (whole.Leaf == nil || whole.PrivateKey == nil) {
			t.Error("a certificate without one of its halves")
		}
	})
}
