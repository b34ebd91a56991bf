package login

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/rules"
)

// endingCodes are the errors with which providers say that a refresh token will never work again.
var endingCodes = []string{
	invalidGrant, "invalid_client", "unauthorized_client", "bad_refresh_token",
	"refresh_token_expired", "refresh_token_reused", "refresh_token_invalidated",
}

// refresh answers a request with the grant refresh_token.
func (s *Session) refresh(x Exchange, request message) (Reply, error) {
	if !s.placeholders[refreshToken].matches(request.text(refreshToken)) {
		text := fmt.Sprintf("the refresh token is not that of login %s; to log in, %s", s.spec.Name, s.howToLogIn())
		return refuse(invalidGrant, rules.ForeignCredential, text), nil
	}
	s.mu.Lock()
	given := s.given
	rejected := s.rejected
	s.mu.Unlock()

	unlock, err := s.file.lock(x.Request.Context())
	if err != nil {
		if cause := x.Request.Context().Err(); cause != nil {
			return Reply{}, cause
		}
		return Reply{}, s.unavailable(Refresh, err)
	}
	defer unlock()
	r, err := s.load()
	switch {
	case !r.works():
		return s.refuseEnded(r, err), nil
	case r.TokenURL != s.tokenURLs[x.Judged.Target]:
		return refuse(invalidRequest, rules.AmbiguousRequest, "the login is refreshed only at "+r.TokenURL), nil
	case r.Tokens[refreshToken] == "":
		return s.give(x, r), nil
	case !r.Refreshed.Equal(given) && !r.Refreshed.Equal(rejected) && r.isFresh():
		// Another client has refreshed since this one was told.
		return s.give(x, r), nil
	}
	return s.spend(x, r, request.isForm)
}

// refuseEnded tells the client that it must log in.
func (s *Session) refuseEnded(r *record, err error) Reply {
	s.noteMissed()
	return refuse(invalidGrant, rules.CredentialUnavailable, s.describeFailure(r, err))
}

// spend trades the stored refresh token for new tokens, and stores those. The caller holds the file's lock.
//
// No parameter is the sandbox's. It could otherwise ask for other scopes, or provoke an error that ends the login.
func (s *Session) spend(x Exchange, r *record, isForm bool) (Reply, error) {
	if err := x.Request.Context().Err(); err != nil {
		return Reply{}, err
	}
	draft, err := s.file.reserve()
	if err != nil {
		return Reply{}, s.unavailable(Refresh, err)
	}
	defer draft.Discard()
	request := message{members: members{}, isForm: isForm}
	for name, value := range r.Client {
		request.set(name, value)
	}
	request.set("grant_type", refreshToken)
	request.set(refreshToken, r.Tokens[refreshToken])
	status, answer, err := s.send(x, request, r.Authorization)
	if err != nil {
		return Reply{}, err
	}

	isRefreshed := status/100 == 2 && answer.token(accessToken) != ""
	next := s.updated(*r, answer)
	if !isRefreshed {
		next.Ended = whyRefusedForGood(status, answer, isForm == r.ClientSentJSON)
	}
	// A response with nothing else of use may still have the successor of the token that is now spent.
	if isRefreshed || next.Ended != "" || answer.token(refreshToken) != "" {
		if err := draft.Commit(s.file.encode(next)); err != nil {
			return Reply{}, s.unavailable(Refresh, err)
		}
	}
	switch {
	case isRefreshed:
		s.hooks.Record(s.spec.Name, Refresh, "", nil)
		return s.give(x, next), nil
	case next.Ended != "":
		s.hooks.Record(s.spec.Name, Refresh, "", errors.New(next.Ended))
		return s.refuseEnded(next, nil), nil
	}
	s.hooks.Record(s.spec.Name, Refresh, "", fmt.Errorf("the provider answered %d; the login is kept", status))
	return passError(status, answer)
}

// whyRefusedForGood describes the response to a refresh if it ends the login, and is otherwise empty.
//
// The client chooses between a form and JSON, since some providers want each for another grant. A provider that
// cannot read the one that was chosen finds no client in it. So if the login was made with the other encoding,
// only an error about the token counts.
func whyRefusedForGood(status int, answer message, isOtherEncoding bool) string {
	code := errorCodeOf(answer)
	isEnding := slices.Contains(endingCodes, code) || (status == http.StatusUnauthorized && code != "")
	mayBeMisread := isOtherEncoding && code != invalidGrant && !strings.Contains(code, "token")
	if !isEnding || mayBeMisread || status >= http.StatusInternalServerError {
		return ""
	}
	return "the provider refused to refresh it (" + code + ")"
}
