// Package githubapp is the source of a GitHub App's installation tokens. Each token is limited to
// the repositories and permissions that the policy lists.
package githubapp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/tokenendpoint"
	"github.com/exeat/exeat/internal/upstream"
	"github.com/exeat/exeat/rules/credentials"
)

// installationLifetime is what GitHub gives every installation token.
const installationLifetime = time.Hour

// provider implements [source.Provider] and [source.Revoker].
type provider struct {
	dialer upstream.Dialer
}

// An app mints the tokens of one source.
type app struct {
	client
	spec         Settings
	owner        string
	repositories []string // without their owner
	key          *source.Key
	scrub        func(source.Secret)
}

// Open returns the source for the app that spec names.
func (p provider) Open(spec credentials.Source, host source.Host) (source.Source, error) {
	settings := source.SettingsOf[Settings](spec)
	key, err := host.OpenKey(settings.Key, source.RolePrivateKey)
	if err != nil {
		return source.Source{}, err
	}
	owner, repositories, err := splitRepositories(settings.Repositories)
	if err != nil {
		return source.Source{}, err
	}
	a := &app{
		client:       client{dialer: p.dialer, api: spec.Location},
		spec:         settings,
		owner:        owner,
		repositories: repositories,
		key:          key,
		scrub:        host.NewScrubList(),
	}
	return source.Source{Fetch: a.fetch}, nil
}

// splitRepositories reads a list of OWNER/NAME. All must have one owner: GitHub gets only the
// names, and would take another owner's repository for one of the first owner's.
func splitRepositories(list string) (owner string, names []string, err error) {
	for repository := range strings.FieldsSeq(list) {
		thisOwner, name, _ := strings.Cut(repository, "/")
		owner = cmp.Or(owner, thisOwner)
		if name == "" || !strings.EqualFold(thisOwner, owner) {
			return "", nil, fmt.Errorf("repositories: %q is not %s/NAME; give each as OWNER/NAME, all of one owner",
				repository, owner)
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return "", nil, errors.New("repositories is empty; list them")
	}
	return owner, names, nil
}

func (a *app) fetch(ctx context.Context) (*source.Lease, error) {
	lease, err := a.mint(ctx)
	if err != nil {
		err = fmt.Errorf("github app %s at %s: %w", a.spec.AppID, a.api, err)
	}
	return lease, err
}

// mint signs in as the app, and asks its installation for a token.
func (a *app) mint(ctx context.Context) (*source.Lease, error) {
	requested := time.Now()
	assertion, err := tokenendpoint.SignAssertion(ctx, a.key, "", jwt.MapClaims{
		"iss": a.spec.AppID,
		"iat": requested.Add(-tokenendpoint.ClockDrift).Unix(),
		"exp": requested.Add(tokenendpoint.AssertionLifetime).Unix(),
	})
	if err != nil {
		return nil, err
	}
	a.scrub(assertion)
	reply, err := a.requestToken(ctx, assertion)
	if err != nil {
		return nil, err
	}
	token, err := reply.Secret("token")
	if err != nil {
		return nil, err
	}
	lifetime := installationLifetime
	if end, err := time.Parse(time.RFC3339, reply.Text("expires_at")); err == nil {
		lifetime = min(lifetime, end.Sub(requested))
	}
	lease := reply.Lease(token, requested, lifetime)
	lease.Revoke = func(ctx context.Context) error { return a.revoke(ctx, token) }
	lease.Revocation = func() any { return revocation{API: a.api, Token: token.Reveal()} }
	if err := a.checkNarrowed(reply); err != nil {
		if revokeErr := lease.Revoke(ctx); revokeErr != nil {
			return lease, err // The broker tries again when the task ends.
		}
		return nil, err
	}
	return lease, nil
}

func (a *app) requestToken(ctx context.Context, assertion source.Secret) (tokenendpoint.Reply, error) {
	installation, err := a.findInstallation(ctx, assertion)
	if err != nil {
		return tokenendpoint.Reply{}, err
	}
	body, err := json.Marshal(map[string]any{
		"repositories": a.repositories,
		"permissions":  json.RawMessage(a.spec.Permissions),
	})
	if err != nil {
		return tokenendpoint.Reply{}, fmt.Errorf("permissions: %w", err)
	}
	path := fmt.Sprintf("/app/installations/%d/access_tokens", installation)
	reply, err := a.call(ctx, http.MethodPost, path, assertion, string(body))
	if err == nil && !reply.OK() {
		err = a.explain(reply)
	}
	return reply, err
}

// findInstallation returns the ID of the app's installation on the first repository.
func (a *app) findInstallation(ctx context.Context, assertion source.Secret) (id int64, err error) {
	reply, err := a.call(ctx, http.MethodGet, "/repos/"+a.owner+"/"+a.repositories[0]+"/installation", assertion, "")
	if err != nil {
		return 0, err
	}
	if !reply.OK() {
		return 0, a.explain(reply)
	}
	if err := json.Unmarshal(reply.Body["id"], &id); err != nil {
		return 0, errors.New("the reply is not an installation; " +
			"check api_url, which ends in /api/v3 for Enterprise Server")
	}
	return id, nil
}

// checkNarrowed refuses a token with more rights than were requested, which is what a server
// gives if it knows none of the permissions' names.
func (a *app) checkNarrowed(reply tokenendpoint.Reply) error {
	// Every token can read metadata.
	requested := map[string]string{"metadata": "read"}
	_ = json.Unmarshal([]byte(a.spec.Permissions), &requested) // A failure only makes the check stricter.
	rank := map[string]int{"read": 1, "write": 2, "admin": 3}
	isWider := reply.Text("repository_selection") == "all"
	for name, level := range source.Member[map[string]string](reply.Body, "permissions") {
		if rank[level] > rank[requested[name]] {
			isWider = true
		}
	}
	if isWider {
		return errors.New("the token allows more than was asked for, so it is not used; " +
			"check the names under permissions")
	}
	return nil
}

// explain returns the cause and the fix for a reply that is not OK.
func (a *app) explain(reply tokenendpoint.Reply) error {
	switch reply.Status {
	case http.StatusUnauthorized:
		return source.Withdrawn("the server does not accept the app's signature; " +
			"check app_id, key and this machine's clock")
	case http.StatusNotFound:
		return source.Withdrawn(fmt.Sprintf("the app is not installed on %s/%s; install it there, or check api_url",
			a.owner, a.repositories[0]))
	case http.StatusUnprocessableEntity:
		return source.Withdrawn("the installation lacks one of the repositories or permissions; " +
			"grant it, or take it out of the policy")
	}
	return reply.StatusError()
}
