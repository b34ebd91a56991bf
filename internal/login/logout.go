package login

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/exeat/exeat/internal/logintemplate"
	"github.com/exeat/exeat/internal/source/tokenendpoint"
	"github.com/exeat/exeat/internal/statefile"
	"github.com/exeat/exeat/internal/upstream"
)

// A Logout is the result of [Remove].
type Logout struct {
	// NotRevoked says why the tokens may still be valid at their provider. It is nil if they are revoked.
	NotRevoked error
	// IsPending says that the provider could not be asked. No run uses the tokens, and they stay for another try.
	IsPending bool
}

// Remove ends a stored login for every run, revokes its tokens and deletes its file.
func Remove(ctx context.Context, state, name string, dialer upstream.Dialer) (Logout, error) {
	f, err := openFile(state, name)
	if err != nil {
		return Logout{}, err
	}
	unlock, err := f.lock(ctx)
	if err != nil {
		return Logout{}, err
	}
	defer unlock()
	r, err := f.read()
	switch {
	case err != nil:
		return Logout{NotRevoked: fmt.Errorf("%s could not be read", f.path)}, f.remove()
	case r == nil:
		return Logout{}, nil
	case r.RevokeURL == "":
		return Logout{NotRevoked: errors.New("its policy has no revoke_url")}, f.remove()
	}
	// Runs stop using the tokens first, since the provider may take long to answer.
	r.Ended = "you have logged out"
	endErr := f.write(r)
	logout := r.revoke(ctx, dialer)
	if logout.IsPending && endErr == nil {
		return logout, nil
	}
	logout.IsPending = false
	return logout, f.remove()
}

func (f file) remove() error {
	_ = os.Remove(statefile.DraftPath(f.path)) // There is one only after a failure to save.
	return os.Remove(f.path)
}

// revoke revokes the refresh token and the access token. Many providers revoke both with the first,
// and then refuse the second.
func (r *record) revoke(ctx context.Context, dialer upstream.Dialer) Logout {
	if r.Tokens[refreshToken] == "" {
		return r.revokeToken(ctx, dialer, accessToken)
	}
	logout := r.revokeToken(ctx, dialer, refreshToken)
	if logout.IsPending {
		return logout
	}
	if second := r.revokeToken(ctx, dialer, accessToken); second.IsPending {
		return second
	}
	return logout
}

func (r *record) revokeToken(ctx context.Context, dialer upstream.Dialer, name string) Logout {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	reply, err := tokenendpoint.Send(ctx, dialer, r.revocation(name))
	switch {
	case err != nil:
		return Logout{NotRevoked: err, IsPending: true}
	case reply.OK() || reply.Text("error") == "invalid_token":
		return Logout{}
	}
	isTemporary := reply.Status >= http.StatusInternalServerError || reply.Status == http.StatusTooManyRequests
	return Logout{NotRevoked: reply.StatusError(), IsPending: isTemporary}
}

// revocation returns the request that revokes one token: that of RFC 7009, or the policy's JSON.
func (r *record) revocation(name string) tokenendpoint.Request {
	m := message{members: members{}, isForm: true}
	for parameter, value := range r.Client {
		if parameter != "resource" {
			m.set(parameter, value)
		}
	}
	m.set("token", r.Tokens[name])
	m.set("token_type_hint", name)
	contentType, body := m.encode()
	if r.RevokeJSON != "" {
		values := map[string]string{"token": r.Tokens[name], "token_type": name, "client_id": r.Client["client_id"]}
		contentType = "application/json"
		body = []byte(logintemplate.Fill(r.RevokeJSON, func(name string) string { return escapeJSON(values[name]) }))
	}
	header := http.Header{"Content-Type": {contentType}, "Accept": {"application/json"}}
	if r.Authorization != "" {
		header.Set("Authorization", r.Authorization)
	}
	return tokenendpoint.Request{Method: http.MethodPost, URL: r.RevokeURL, Header: header, Body: string(body)}
}
