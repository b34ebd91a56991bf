package ca

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exeat/exeat/rules"
)

const sample = "../../testdata/formats/ca-v1.pem"

func verify(t *testing.T, a *Authority, name string) *x509.Certificate {
	t.Helper()
	host, err := rules.ParseHost(name)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := a.Leaf(host)
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.PEM())
	if _, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}); err != nil {
		t.Errorf("%s: %v", name, err)
	}
	return cert.Leaf
}

func TestLeavesVerifyAndAreRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, err := New()
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"my_host.test", "r3---sn-abc.test", "db", "203.0.113.7", "2001:db8::1", strings.Repeat("long.", 30) + "test"} {
			verify(t, a, name)
		}
		first := verify(t, a, "api.test")
		if verify(t, a, "api.test") != first {
			t.Error("a fresh leaf was signed again")
		}
		time.Sleep(leafLife + time.Hour)
		verify(t, a, "api.test")
	})
}

func TestFirstStartsAgreeOnOneCA(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	roots := make([][]byte, 8)
	var starts sync.WaitGroup
	for i := range roots {
		starts.Go(func() {
			if a, err := Open(path); err == nil {
				roots[i] = a.PEM()
			}
		})
	}
	starts.Wait()
	for _, root := range roots {
		if root == nil || !bytes.Equal(root, roots[0]) {
			t.Fatalf("got the roots %s", roots)
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key's file is %v, %v", info, err)
	}
}

func TestADamagedFileIsKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(path, []byte("half"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Open(path)
	if data, _ := os.ReadFile(path); err == nil || string(data) != "half" {
		t.Errorf("Open = %v, and left %q", err, data)
	}
}

func TestStoredCAOpens(t *testing.T) {
	stored, err := os.ReadFile(sample)
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)))
		a, err := Open(sample)
		if err != nil || !bytes.Contains(stored, a.PEM()) {
			t.Fatalf("Open gave another root, or %v", err)
		}
		verify(t, a, "api.test")
		time.Sleep(rootLife)
		if _, err := Open(sample); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("an expired CA gave %v", err)
		}
	})
}

func TestBundleHoldsNoKey(t *testing.T) {
	t.Setenv("SSL_CERT_FILE", sample)
	a, err := New()
	if err != nil {
		t.Fatal(err)
	}
	if b := string(a.Bundle(nil)); strings.Count(b, "BEGIN CERTIFICATE") != 2 || strings.Contains(b, "KEY-") {
		t.Errorf("the bundle is\n%s", b)
	}
}
