package githubapp

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/tokenendpoint"
	"github.com/exeat/exeat/internal/upstream"
)

// A client calls GitHub's REST API.
type client struct {
	dialer upstream.Dialer
	api    string // the base URL
}

func (c client) call(
	ctx context.Context, method, path string, token source.Secret, body string,
) (tokenendpoint.Reply, error) {
	return tokenendpoint.Send(ctx, c.dialer, tokenendpoint.Request{
		Method: method,
		URL:    c.api + path,
		Header: http.Header{
			"Authorization": {"Bearer " + token.Reveal()},
			"Accept":        {"application/vnd.github+json"},
			"Content-Type":  {"application/json"},
		},
		Body: body,
	})
}

// revoke has an installation token revoke itself.
func (c client) revoke(ctx context.Context, token source.Secret) error {
	reply, err := c.call(ctx, http.MethodDelete, "/installation/token", token, "")
	if err != nil {
		return err
	}
	// A token that GitHub does not know is as good as revoked.
	if reply.OK() || reply.Status == http.StatusUnauthorized {
		return nil
	}
	return reply.RevocationError(reply.StatusError())
}

// A revocation is the stored record of a token that is still to be revoked.
type revocation struct {
	Token string `json:"token,omitempty"`
	API   string `json:"github_api,omitempty"`
}

// Revoke implements [source.Revoker].
func (p provider) Revoke(ctx context.Context, record []byte, _ source.KeyReader) error {
	var r revocation
	if err := json.Unmarshal(record, &r); err != nil || r.API == "" {
		return source.ErrOtherKind
	}
	return client{dialer: p.dialer, api: r.API}.revoke(ctx, source.UncheckedSecret(r.Token))
}
