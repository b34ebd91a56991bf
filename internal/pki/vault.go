package pki

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/upstream"
	"github.com/exeat/exeat/internal/vaultclient"
)

const (
	intermediateLifetime = 365 * 24 * time.Hour
	vaultTimeout         = 30 * time.Second
	// maxVaultReply is far above any chain. A longer reply is unreadable.
	maxVaultReply = 1 << 20
)

// signedByVault makes a key, and has Vault's PKI engine sign an intermediate CA for it.
// It sends only a signing request: the key never leaves this machine.
func signedByVault(ctx context.Context, dialer upstream.Dialer, mount string, lifetime time.Duration) (*issuer, error) {
	// The client would resolve dots, and so leave the mount.
	if mount == "" || path.Clean("/"+mount) != "/"+mount {
		return nil, errors.New("write the path of a mount, such as pki, or of an issuer, such as pki/issuer/NAME")
	}
	endpoint := mount + "/root/sign-intermediate"
	if strings.HasSuffix(path.Dir(mount), "/issuer") {
		endpoint = mount + "/sign-intermediate"
	}
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	name := newName()
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: name}, key)
	if err != nil {
		return nil, err
	}
	certs, err := askVault(ctx, dialer, endpoint, map[string]any{
		"csr":                  string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr})),
		"common_name":          name.CommonName,
		"organization":         name.Organization,
		"exclude_cn_from_sans": true,
		"ttl":                  lifetime.String(),
		"max_path_length":      0,
		"format":               "pem",
	})
	if err != nil {
		return nil, err
	}
	i, err := newIssuer(certs, key, fromVault+mount)
	if err == nil {
		err = i.selfTest()
	}
	if err != nil {
		return nil, fmt.Errorf("%w; name a valid issuer that may sign CAs, "+
			"in a mount that has its chain up to the root", err)
	}
	return i, nil
}

var errNoVaultCertificate = errors.New("the reply has no certificate; name a mount of the PKI engine")

// askVault sends a signing request, and returns all the certificates in the reply.
func askVault(
	ctx context.Context, dialer upstream.Dialer, endpoint string, request map[string]any,
) ([]*x509.Certificate, error) {
	client, err := vaultclient.New("", dialer)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	client.MaxReplySize = maxVaultReply
	token := operatorVaultToken()
	if token == "" {
		return nil, errors.New("VAULT_TOKEN is not set; export it where exeat starts, or run vault login")
	}
	ctx, cancel := context.WithTimeout(ctx, vaultTimeout)
	defer cancel()
	var reply struct {
		Data struct {
			Certificate string   `json:"certificate"`
			IssuingCA   string   `json:"issuing_ca"`
			Chain       []string `json:"ca_chain"`
		} `json:"data"`
	}
	if err := client.Call(ctx, token, endpoint, request, &reply); err != nil {
		return nil, explainVaultError(err, endpoint)
	}
	certificates := slices.Concat(reply.Data.Chain, []string{reply.Data.Certificate, reply.Data.IssuingCA})
	blocks, err := blocksOf([]byte(strings.Join(certificates, "\n")))
	if err != nil {
		return nil, errNoVaultCertificate
	}
	return certificatesIn(blocks)
}

// operatorVaultToken returns VAULT_TOKEN, or else the token that "vault login" saved, or else "".
func operatorVaultToken() string {
	if token := os.Getenv("VAULT_TOKEN"); token != "" {
		return token
	}
	file, err := vaultclient.SavedTokenPath()
	if err != nil {
		return ""
	}
	saved, _ := os.ReadFile(file) // The caller reports that there is no token.
	return strings.TrimSpace(string(saved))
}

// explainVaultError adds the fix to the failure of a signing request.
func explainVaultError(err error, endpoint string) error {
	if answer, ok := errors.AsType[*vaultclient.StatusError](err); ok {
		switch answer.Status {
		case http.StatusForbidden:
			return fmt.Errorf("permission denied; use a valid token that may update %s", endpoint)
		case http.StatusNotFound:
			return fmt.Errorf("there is no %s; name a mount of the PKI engine", endpoint)
		case http.StatusServiceUnavailable:
			return fmt.Errorf("%w; try again when it is back", err)
		}
		return fmt.Errorf("the server answered %d; check that the issuer exists, may sign CAs, and outlasts --ca-ttl",
			answer.Status)
	}
	switch {
	case errors.Is(err, vaultclient.ErrBadReply):
		return errNoVaultCertificate
	case errors.Is(err, vaultclient.ErrUntrusted), errors.As(err, new(*upstream.Error)):
		return err
	case errors.Is(err, vaultclient.ErrUnreachable):
		return fmt.Errorf("%w; check VAULT_ADDR", err)
	}
	return errors.New("the exchange with the server failed or took too long; check VAULT_ADDR")
}
