package login

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// providerTimeout bounds one request to a token endpoint, and so how long a login's file is locked.
const providerTimeout = 30 * time.Second

// An Exchange is a client's request to a token endpoint, which the policy has allowed.
type Exchange struct {
	// Judged is the request as the policy saw it, and Request has its headers and body.
	Judged  rules.Request
	Request *http.Request
	// Send sends a request to the endpoint, at most once. The request's context decides how long that may take:
	// once it is sent, the end of the task does not stop it.
	Send func(*http.Request) (*http.Response, error)
	// Ask returns once the user has approved what description says. It goes on waiting if the client leaves.
	Ask func(rule, description string) error
}

// A Reply is the response for the client.
type Reply struct {
	Status      int
	ContentType string
	Body        []byte
	// Refusal is set if the body is the gateway's own error, in the form that OAuth clients read.
	Refusal *rules.Refusal
}

func replyOf(status int, m message) Reply {
	contentType, body := m.encode()
	return Reply{Status: status, ContentType: contentType, Body: body}
}

// These are the error codes of RFC 6749 with which the gateway refuses.
const (
	invalidRequest   = "invalid_request"
	invalidGrant     = "invalid_grant"
	unsupportedGrant = "unsupported_grant_type"
)

func refuse(code string, reason rules.Reason, text string) Reply {
	m := message{members: members{}}
	m.set("error", code)
	m.set("error_description", "exeat: "+text)
	reply := replyOf(http.StatusBadRequest, m)
	reply.Refusal = &rules.Refusal{Reason: reason, Message: text}
	return reply
}

// unavailable returns the error for a failure of the gateway's, after which the client should keep its login.
func (s *Session) unavailable(operation Operation, err error) error {
	s.hooks.Record(s.spec.Name, operation, "", err)
	return &rules.Refusal{Reason: rules.CredentialUnavailable, Message: s.describeFailure(nil, err)}
}

const deviceGrant = "urn:ietf:params:oauth:grant-type:device_code"

// plainName matches the name of a parameter that no server takes for another.
var plainName = lazy.Regexp(`^[a-z][a-z0-9_]*$`)

// otherProofs are the parameters of the grants that are refused.
var otherProofs = []string{refreshToken, "assertion", "subject_token", "actor_token", "password"}

// Answer answers a request to the login's token endpoint. The error is Send's, or a *rules.Refusal.
func (s *Session) Answer(x Exchange) (Reply, error) {
	r := x.Judged
	isExact := r.Destination == s.endpoint && s.tokenURLs[r.Target] != "" && len(r.OtherMethods()) == 0
	if !isExact || r.Method != http.MethodPost || x.Request.Body == nil {
		urls := strings.Join(s.spec.TokenURLs, " or ")
		text := fmt.Sprintf("login %s takes only a POST with a body to exactly %s", s.spec.Name, urls)
		return refuse(invalidRequest, rules.AmbiguousRequest, text), nil
	}
	request, err := readMessage(x.Request.Body)
	if errors.Is(err, errMalformed) {
		return refuse(invalidRequest, rules.AmbiguousRequest, err.Error()), nil
	}
	if err != nil {
		return Reply{}, err
	}
	if request.text("grant_type") == refreshToken {
		return s.refresh(x, request)
	}
	if !isLogin(request) {
		text := fmt.Sprintf("login %s takes only an authorization code, a device code or its own refresh token; "+
			"another grant, such as a token exchange, could give the sandbox a real key", s.spec.Name)
		reply := refuse(unsupportedGrant, rules.ProtocolNotAllowed, text)
		// Codex tries this after each login, and does without. So it is recorded, but is nothing for the user to fix.
		if s.placeholders[idToken].matches(request.text("subject_token")) {
			s.hooks.Record(s.spec.Name, LogIn, "the client was refused a key in exchange for its id token", nil)
			reply.Refusal = nil
		}
		return reply, nil
	}
	return s.logIn(x, request)
}

// isLogin reports whether a request has an authorization code or a device code, and no other proof.
func isLogin(request message) bool {
	for name := range request.members {
		if !plainName().MatchString(name) || slices.Contains(otherProofs, name) {
			return false
		}
	}
	if request.members["grant_type"] == nil {
		// GitHub's clients leave out the grant of a code.
		return request.text("code") != ""
	}
	grant := request.text("grant_type")
	return grant == "authorization_code" || grant == deviceGrant
}

// send sends a message to the provider, and has the tokens in the response scrubbed. It does not stop when the
// client leaves, since the provider may have spent the code or the token. A response that cannot be read is empty.
//
// Only User-Agent is the client's. Another header could name another account, bind the tokens to a key of the
// sandbox's, spoil the response, or provoke an error that ends the login.
func (s *Session) send(x Exchange, m message, authorization string) (status int, _ message, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.Request.Context()), providerTimeout)
	defer cancel()
	out := x.Request.Clone(ctx)
	out.Header = http.Header{"User-Agent": {userAgentOf(x.Request)}}
	if authorization != "" {
		out.Header.Set("Authorization", authorization)
	}
	out.Header.Set("Accept", "*/*")
	if acceptsJSON(x.Request) {
		out.Header.Set("Accept", "application/json")
	}
	out.Header.Set("Accept-Encoding", "identity")
	contentType, body := m.encode()
	out.Header.Set("Content-Type", contentType)
	out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	out.Body, _ = out.GetBody()
	out.ContentLength = int64(len(body))
	out.Trailer = nil
	response, err := x.Send(out)
	if err != nil {
		return 0, message{}, err
	}
	defer response.Body.Close()
	answer, err := readMessage(response.Body)
	if err != nil && !errors.Is(err, errMalformed) {
		return 0, message{}, err
	}
	s.scrub(tokensOf(answer))
	return response.StatusCode, answer, nil
}

// userAgentOf returns the start of a client's User-Agent, since a provider refuses a head that is too large.
func userAgentOf(r *http.Request) string {
	const maxUserAgent = 256
	agent := r.UserAgent()
	return strings.TrimSpace(agent[:min(len(agent), maxUserAgent)])
}

func acceptsJSON(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), "json") }

func tokensOf(m message) map[string]string {
	tokens := map[string]string{}
	for _, name := range tokenNames {
		if token := m.token(name); token != "" {
			tokens[name] = token
		}
	}
	return tokens
}

// errorFields are the members of a response without a token that a client gets.
var errorFields = []string{"error", "error_description", "error_uri", "interval", "type", "code", "message"}

// passError returns a provider's response that has no token, such as "authorization_pending".
func passError(status int, answer message) (Reply, error) {
	answer.members = answer.only(errorFields)
	if status >= http.StatusBadRequest || (status == http.StatusOK && answer.members["error"] != nil) {
		return replyOf(status, answer), nil
	}
	return Reply{}, &rules.Refusal{
		Reason:  rules.ProtocolNotAllowed,
		Message: fmt.Sprintf("the token endpoint answered %d with no access token that the gateway can keep", status),
		Hint:    "check the login's token_url",
	}
}

// updated returns a copy of r with what a response has. A refresh may leave out anything that has not changed.
func (s *Session) updated(r record, answer message) *record {
	tokens := tokensOf(answer)
	if tokens[accessToken] != "" {
		r.Refreshed = time.Now().Round(0)
		r.Expires = answer.expiry(r.Refreshed)
		r.IsForm = answer.isForm
	}
	r.Tokens = merged(r.Tokens, tokens)
	r.Fields = merged(r.Fields, answer.only(slices.Concat(standardFields, s.spec.Fields)))
	return &r
}

func merged[M ~map[string]V, V any](below, above M) M {
	all := M{}
	maps.Copy(all, below)
	maps.Copy(all, above)
	return all
}

// give returns the response that tells the client of a stored login.
func (s *Session) give(x Exchange, r *record) Reply {
	if x.Request.Context().Err() == nil {
		s.noteGiven(r)
	}
	return replyOf(http.StatusOK, s.tokenResponse(r, r.IsForm && !acceptsJSON(x.Request)))
}

// errorCodeOf returns the code of an error response, which some providers nest.
func errorCodeOf(answer message) string {
	if code := answer.text("error"); code != "" {
		return safetext.Text(code, maxShown)
	}
	for _, path := range []string{"error.code", "error.type"} {
		if code := textOf(answer.lookUp(path)); code != "" {
			return safetext.Text(code, maxShown)
		}
	}
	return ""
}
