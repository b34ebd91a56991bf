package login

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// clientParameters are those of a login that its refreshes repeat.
var clientParameters = []string{"client_id", "client_secret", "resource"}

// logIn answers a request with an authorization code or a device code.
func (s *Session) logIn(x Exchange, request message) (Reply, error) {
	if reply, isAnswered := s.answerFromStore(x); isAnswered {
		return reply, nil
	}
	if !s.attended {
		return s.refuseLogin(rules.ForeignCredential, "nobody is at this run's terminal to consent to it; "+
			"log in at a terminal first: "+s.howToLogIn()), nil
	}
	r := s.newRecord(x, request)
	if s.spec.ClientID != "" && r.Client["client_id"] != s.spec.ClientID {
		return s.refuseLogin(rules.ForeignCredential, "it is not for the client_id that the policy names"), nil
	}
	code := s.restoreCode(request)
	status, answer, err := s.send(x, request, r.Authorization)
	if err != nil {
		return Reply{}, err
	}
	if status/100 != 2 || answer.token(accessToken) == "" {
		return passError(status, withoutQuotesOf(code, answer))
	}
	r = s.updated(*r, answer)
	r.Account = s.accountOf(r)
	if scope := s.excessScope(r); scope != "" {
		return s.refuseLogin(rules.ForeignCredential, "it has the scope "+scope+", which the policy does not list"), nil
	}
	if err := s.getConsent(x, r); err != nil {
		if refusal, ok := errors.AsType[*rules.Refusal](err); ok {
			return s.refuseLogin(refusal.Reason, refusal.Message), nil
		}
		return Reply{}, err
	}
	return s.store(x, r)
}

func (s *Session) refuseLogin(reason rules.Reason, why string) Reply {
	return refuse(invalidGrant, reason, fmt.Sprintf("the login to %s was not taken: %s", s.spec.Name, why))
}

// answerFromStore answers a login that must not replace what is stored. A client that has not heard of the
// stored login, such as one in another project, gets that. One that has wants another account, and is refused.
func (s *Session) answerFromStore(x Exchange) (_ Reply, isAnswered bool) {
	r, err := s.load()
	if err != nil {
		return s.refuseEnded(nil, err), true
	}
	if !r.works() {
		return Reply{}, false
	}
	s.mu.Lock()
	isInUse := s.isInUse
	s.mu.Unlock()
	howToChange := fmt.Sprintf(`to change the account, first run "exeat logout %s" outside`, s.spec.Name)
	if isInUse {
		return s.refuseLogin(rules.ForeignCredential, "you are already logged in"+r.asAccount()+"; "+howToChange), true
	}
	news := fmt.Sprintf("the client got the stored login to %s%s, and not a new one", s.spec.Name, r.asAccount())
	s.setNews(news + "; " + howToChange)
	s.hooks.Record(s.spec.Name, LogIn, news, nil)
	return s.give(x, r), true
}

// newRecord returns the part of a login that is known before the provider has answered.
func (s *Session) newRecord(x Exchange, request message) *record {
	r := &record{
		TokenURL:       s.tokenURLs[x.Judged.Target],
		Hosts:          s.spec.Hosts,
		RevokeURL:      s.spec.RevokeURL,
		RevokeJSON:     s.spec.RevokeJSON,
		Client:         map[string]string{},
		ClientSentJSON: !request.isForm,
	}
	for _, name := range clientParameters {
		if value := request.text(name); value != "" {
			r.Client[name] = value
		}
	}
	// The header could name another client than the parameter does.
	id, _, isBasic := x.Request.BasicAuth()
	if isBasic && (s.spec.ClientID == "" || id == s.spec.ClientID) {
		r.Authorization = x.Request.Header.Get("Authorization")
		if s.spec.ClientID != "" && r.Client["client_id"] == "" {
			r.Client["client_id"] = id
		}
	}
	return r
}

// excessScope returns a scope of the login that the policy does not allow, or "".
func (s *Session) excessScope(r *record) string {
	for _, scope := range scopesOf(r.Fields.text("scope")) {
		if len(s.spec.Scopes) > 0 && !slices.Contains(s.spec.Scopes, scope) {
			return safetext.Text(scope, maxShown)
		}
	}
	return ""
}

// getConsent returns once the user has agreed to the login. It comes after the provider's response, so that the
// user sees the account, and is not asked at each poll of a device flow.
func (s *Session) getConsent(x Exchange, r *record) error {
	s.mu.Lock()
	hasConsent := s.hasConsent
	isAsking := s.isAsking
	s.hasConsent = false
	s.isAsking = true
	s.mu.Unlock()
	if isAsking {
		const message = "an earlier one still waits for approval; reject that unless you made it too, " +
			"since it may be for somebody else's account"
		return &rules.Refusal{Reason: rules.LimitExceeded, Message: message}
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.isAsking = false
	}()
	if hasConsent {
		return nil
	}
	description := "log in to " + s.spec.Name + r.asAccount()
	if scopes := scopesOf(r.Fields.text("scope")); len(scopes) > 0 {
		description += ", with the scopes " + safetext.Text(strings.Join(scopes, " "), maxShown)
	}
	return x.Ask("login "+s.spec.Name, description+"; approve only if you have just logged in yourself")
}

// store saves a new login, unless another run has been quicker.
func (s *Session) store(x Exchange, r *record) (Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*providerTimeout)
	defer cancel()
	unlock, err := s.file.lock(ctx)
	if err != nil {
		return Reply{}, s.unavailable(LogIn, err)
	}
	defer unlock()
	if reply, isAnswered := s.answerFromStore(x); isAnswered {
		return reply, nil
	}
	if err := s.file.write(r); err != nil {
		return Reply{}, s.unavailable(LogIn, err)
	}
	news := "logged in to " + s.spec.Name + r.asAccount()
	s.setNews(fmt.Sprintf(`%s; later runs use that login until "exeat logout %s"`, news, s.spec.Name))
	s.hooks.Record(s.spec.Name, LogIn, news, nil)
	return s.give(x, r), nil
}
