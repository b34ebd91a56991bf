package oauth2

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/url"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/tokenendpoint"
	"github.com/exeat/exeat/internal/upstream"
)

// A client posts to an OAuth2 server. It holds its secret, and so can still revoke after the
// broker has closed the source of that secret.
type client struct {
	id     string
	secret source.Secret // zero for a public client
	inBody bool
	dialer upstream.Dialer
}

// post sends a form with the client's authentication.
func (c client) post(ctx context.Context, endpoint string, form url.Values) (tokenendpoint.Reply, error) {
	header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Accept": {"application/json"}}
	switch {
	case c.inBody:
		form.Set("client_id", c.id)
		form.Set("client_secret", c.secret.Reveal())
	case !c.secret.IsZero():
		pair := url.QueryEscape(c.id) + ":" + url.QueryEscape(c.secret.Reveal()) // RFC 6749, 2.3.1
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(pair)))
	case c.id != "":
		form.Set("client_id", c.id)
	}
	return tokenendpoint.Send(ctx, c.dialer, tokenendpoint.Request{
		Method: http.MethodPost,
		URL:    endpoint,
		Header: header,
		Body:   form.Encode(),
	})
}

// revoke revokes an access token (RFC 7009), and succeeds if it is gone already.
func (c client) revoke(ctx context.Context, endpoint string, token source.Secret) error {
	reply, err := c.post(ctx, endpoint, url.Values{"token": {token.Reveal()}, "token_type_hint": {"access_token"}})
	if err != nil {
		return err
	}
	// The RFC has status 200 for a token that is gone, but some servers answer with this error.
	isGone := reply.Status == http.StatusBadRequest && reply.Text("error") == "invalid_token"
	if reply.OK() || isGone {
		return nil
	}
	return reply.RevocationError(explain(reply))
}
