package auth

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/exeat/exeat/internal/upstream"
)

// Past either bound the issuer counts as unavailable.
const (
	fetchTimeout = 10 * time.Second
	maxDocument  = 1 << 20
)

// newClient returns the client for an issuer. It keeps no connection, so a File that a reload
// replaces needs no closing. It follows no redirect, which could lead off TLS.
func newClient(dialer upstream.Dialer) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			DialContext:            dialer.DialContext,
			TLSClientConfig:        dialer.TLSConfig(),
			DisableKeepAlives:      true,
			TLSHandshakeTimeout:    fetchTimeout,
			MaxResponseHeaderBytes: maxDocument,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// UseDialer makes the file reach its issuers through dialer. It must be called before Authenticate.
func (f *File) UseDialer(dialer upstream.Dialer) {
	for _, i := range f.issuers {
		i.client = newClient(dialer)
	}
}

// A fetchError says why an issuer gave no usable answer. An unauthenticated caller may read it, so
// it holds no address and nothing of the answer.
type fetchError string

// Error returns the cause.
func (e fetchError) Error() string { return string(e) }

const errMalformedAnswer = fetchError("its response is truncated, too long or not the expected JSON")

// fetch returns the signing keys that the issuer publishes.
//
// It does not use [oidc.RemoteKeySet], which fetches again for every token that it cannot verify,
// and trusts a withdrawn key until then. See fetchPause and keyLifetime.
func (i *issuer) fetch(ctx context.Context) ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	client := &http.Client{Transport: strictTransport{i.client}}
	keysURL, err := i.discover(oidc.ClientContext(ctx, client))
	if err != nil {
		return nil, err
	}
	published, err := fetchKeySet(ctx, client, keysURL)
	if err != nil {
		return nil, fmt.Errorf("fetching its keys failed: %w", safeError(err))
	}
	var keys []jose.JSONWebKey
	for _, text := range published {
		var key jose.JSONWebKey
		if err := key.UnmarshalJSON(text); err != nil {
			// A key of an unknown kind must not spoil the others (RFC 7517 section 5).
			continue
		}
		if key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil, errors.New("it publishes no signing key")
	}
	return keys, nil
}

// discover returns the URL of the issuer's keys, by OpenID Connect Discovery 1.0, section 4.
func (i *issuer) discover(ctx context.Context) (string, error) {
	provider, err := oidc.NewProvider(ctx, i.url)
	if _, ok := errors.AsType[*oidc.IssuerMismatchError](err); ok {
		return "", errors.New("its discovery document names another issuer")
	}
	if err != nil {
		return "", fmt.Errorf("discovery failed: %w", safeError(err))
	}
	var metadata struct {
		KeysURL string `json:"jwks_uri"`
	}
	if err := provider.Claims(&metadata); err != nil || !isHTTPS(metadata.KeysURL) {
		return "", errors.New("its discovery document has no https jwks_uri")
	}
	return metadata.KeysURL, nil
}

// fetchKeySet returns the members of a JWK set, undecoded.
func fetchKeySet(ctx context.Context, client *http.Client, address string) ([]json.RawMessage, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, fetchError("the URL is malformed")
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	err = json.NewDecoder(response.Body).Decode(&set)
	return set.Keys, err
}

// strictTransport sends requests with an issuer's client. It turns every answer but 200 into a
// fetchError, and ends a body after maxDocument bytes, since go-oidc reads all that it gets.
type strictTransport struct{ client *http.Client }

// RoundTrip implements [http.RoundTripper].
func (t strictTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.client.Do(request)
	if err != nil {
		return nil, classify(err)
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fetchError(fmt.Sprintf("it answered %d", response.StatusCode))
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxDocument)
	return response, nil
}

// safeError returns the fetchError in err. Any other error is from reading or decoding the answer,
// and may quote it.
func safeError(err error) fetchError {
	if known, ok := errors.AsType[fetchError](err); ok {
		return known
	}
	return errMalformedAnswer
}

// classify names the cause of a failed request, without the addresses in err.
func classify(err error) fetchError {
	if refused, ok := errors.AsType[*upstream.Error](err); ok {
		return fetchError(refused.Error())
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate is not trusted (see --upstream-ca)"
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its name does not resolve"
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "it did not answer in time"
	}
	return "the connection failed"
}
