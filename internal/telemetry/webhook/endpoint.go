package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/exeat/exeat/internal/upstream"
)

const (
	minSecret      = 16
	attemptTimeout = 15 * time.Second
	// maxResponse bounds the headers of a response, and what is read of its body.
	maxResponse = 64 << 10
)

// An endpoint posts signed events to one URL. It holds the URL and the key in a closure, where fmt
// cannot reach them.
type endpoint struct {
	client  *http.Client
	request func(context.Context, event) (*http.Request, error)
}

func newEndpoint(address, secret string, dialer upstream.Dialer) (endpoint, error) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || (u.Scheme != "https" && u.Scheme != "http") {
		return endpoint{}, errors.New("the webhook's URL is malformed; write it as https://HOST/PATH")
	}
	dialer.Sockets.Timeout = attemptTimeout
	if u.Scheme == "http" {
		if !strings.EqualFold(u.Hostname(), "localhost") && !net.ParseIP(u.Hostname()).IsLoopback() {
			return endpoint{}, errors.New("the webhook's URL is plain http, which only loopback may be; use https")
		}
		dialer = dialer.Direct()
		dialer.Sockets.Control = onlyLoopback
	}
	key, err := parseSecret(secret)
	if err != nil {
		return endpoint{}, err
	}
	return endpoint{
		request: func(ctx context.Context, e event) (*http.Request, error) {
			return signedRequest(ctx, address, key, e)
		},
		client: &http.Client{
			Timeout:       attemptTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			Transport: &http.Transport{
				DialContext:            dialer.DialContext,
				TLSClientConfig:        dialer.TLSConfig(),
				TLSHandshakeTimeout:    attemptTimeout,
				IdleConnTimeout:        time.Minute,
				MaxResponseHeaderBytes: maxResponse,
			},
		},
	}, nil
}

// onlyLoopback refuses to dial any other address, even if a resolver puts localhost elsewhere.
func onlyLoopback(_, address string, _ syscall.RawConn) error {
	host, _, err := net.SplitHostPort(address)
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return errors.New("plain http may go only to loopback")
	}
	return nil
}

// parseSecret returns the signing key: the secret itself, or the base64 after whsec_.
func parseSecret(secret string) (key []byte, err error) {
	key = []byte(secret)
	if encoded, ok := strings.CutPrefix(secret, "whsec_"); ok {
		key, err = base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, errors.New("the webhook's secret starts with whsec_ but the rest is not base64; copy it whole")
		}
	}
	if len(key) < minSecret {
		return nil, fmt.Errorf("the webhook's secret has fewer than %d bytes; "+
			"use whsec_ and the output of openssl rand -base64 32", minSecret)
	}
	return key, nil
}

// signedRequest builds the request for one attempt. Each gets a new timestamp, since receivers
// refuse an old one as a replay.
func signedRequest(ctx context.Context, address string, key []byte, e event) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(e.body))
	if err != nil {
		return nil, err
	}
	stamp := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(e.id + "." + stamp + "."))
	mac.Write(e.body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "exeat")
	request.Header.Set("Webhook-Id", e.id)
	request.Header.Set("Webhook-Timestamp", stamp)
	request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	return request, nil
}

// post makes one attempt to deliver an event. Its error never quotes the URL.
func (to endpoint) post(ctx context.Context, e event) (status int, header http.Header, err error) {
	request, err := to.request(ctx, e)
	if err != nil {
		return 0, nil, redactError(err)
	}
	response, err := to.client.Do(request)
	if err != nil {
		return 0, nil, redactError(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxResponse) // It is read only so that the connection can be reused.
	return response.StatusCode, response.Header, nil
}

// redactError describes err without any of its text, which quotes the URL. Even the host may be the secret.
func redactError(err error) error {
	if refused, ok := errors.AsType[*upstream.Error](err); ok {
		return refused
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("the receiver's certificate is not trusted (see --upstream-ca)")
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("the receiver's name does not resolve")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("the connection failed: %w", errno)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the receiver did not answer in time")
	}
	return errors.New("the connection failed")
}
