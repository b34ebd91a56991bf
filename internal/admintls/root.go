package admintls

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/caddyserver/certmagic"
)

const (
	rootKeyFile = "ca-key.pem"
	rootLife    = 10 * 365 * 24 * time.Hour
	leafLife    = 30 * 24 * time.Hour
	// clockSlack is how far behind ours a client's clock may be.
	clockSlack = time.Hour
	newRootFix = "move it away and restart for a new root, which clients must then be given"
)

// A root signs for the admin listener and nothing else. The interception CA will
// not do: it signs for names that sandboxes choose, and a client that trusted it
// would hand its token to whatever the proxy serves under the admin name.
type root struct {
	tls.Certificate
	path string
}

func openRoot(ctx context.Context, store storage, exported string) (*root, error) {
	data, err := store.once(ctx, rootKeyFile, newRoot)
	if err != nil {
		return nil, err
	}
	r := &root{path: store.Filename(rootKeyFile)}
	if r.Certificate, err = tls.X509KeyPair(data, data); err != nil || !r.Leaf.IsCA {
		return nil, fmt.Errorf("%s is not a CA's certificate with its key; restore it, or %s", r.path, newRootFix)
	}
	if err := export(exported, encode(r.Leaf.Raw)); err != nil {
		return nil, unwritable(err)
	}
	return r, nil
}

func newRoot() ([]byte, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Exeat"}, CommonName: "Exeat admin CA " + rand.Text()[:10]},
		NotBefore:             time.Now().Add(-clockSlack),
		NotAfter:              time.Now().Add(rootLife),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := certmagic.PEMEncodePrivateKey(key)
	return append(encode(der), private...), err
}

// export replaces the file whole, since a client may be reading it.
func export(path string, data []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".admin-ca-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Chmod(0o644), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

func (r *root) id() string { return string(r.Leaf.Raw) }

func (r *root) sign(_ context.Context, key crypto.Signer, names []string) ([]byte, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Exeat"}},
		NotBefore:             time.Now().Add(-clockSlack),
		NotAfter:              time.Now().Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if template.NotAfter.After(r.Leaf.NotAfter) {
		return nil, fmt.Errorf("the root in %s ends on %s; %s", r.path, r.Leaf.NotAfter.Format(time.DateOnly), newRootFix)
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, r.Leaf, key.Public(), r.PrivateKey)
	return encode(der), err
}

func encode(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
