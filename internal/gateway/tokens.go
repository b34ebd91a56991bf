package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/export"
	"github.com/exeat/exeat/internal/store"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/proxy"
)

// This file starts the tasks of proxy mode, and finds each by its token.

// maxEndedTokens are still refused for the reason that they ended. Older ones are unknown_task.
const maxEndedTokens = 4096

func digestOf(token string) string {
	digest := sha256.Sum256([]byte(token))
	return hex.EncodeToString(digest[:])
}

func (s *server) identify(token string) *proxy.Session {
	digest := digestOf(token)
	live, _ := s.tokens.Load(digest)
	session, ok := live.(*proxy.Session)
	if !ok {
		session, _ = s.ended.Get(digest)
	}
	return session
}

// StartTask implements [admin.Gateway].
func (s *server) StartTask(request admin.StartRequest, by admin.Starter) (admin.Started, error) {
	trust, err := s.exports.forTask()
	if err != nil {
		return admin.Started{}, err
	}
	// The mark is stored as it is, so the token has all its strength without it.
	mark := rand.Text()[:16]
	token := mark + rand.Text()
	row := store.Task{Identity: request.Identity, Policy: request.Policy, TTL: time.Duration(request.TTL), Token: digestOf(token), Owner: by.Owner}
	if request.Export == "" {
		row.Sandbox.Files = filepath.Join(s.exports.dir, "tasks", audit.NewID())
	} else if by.Local {
		row.Sandbox.Export, row.Sandbox.Mark = request.Export, mark
	}
	t, err := s.launch(row, by, nil, trust)
	if err != nil {
		return admin.Started{}, err
	}

	const local = "localhost,127.0.0.1,::1"
	proxyURL := (&url.URL{Scheme: "http", User: url.UserPassword("exeat", token), Host: s.address}).String()
	env := map[string]string{
		"HTTP_PROXY": proxyURL, "HTTPS_PROXY": proxyURL, "NO_PROXY": local,
		"http_proxy": proxyURL, "https_proxy": proxyURL, "no_proxy": local,
		"NODE_USE_ENV_PROXY": "1", taskVariable: t.ID(),
	}
	maps.Copy(env, export.Variables(cmp.Or(request.Export, s.exports.dir)))
	setup := t.Setup(export.FilesIn(cmp.Or(request.Export, row.Sandbox.Files)))
	if maps.Copy(env, setup.Env); request.Export == "" {
		if err := export.WriteFiles(row.Sandbox.Files, setup.Files); err != nil {
			err = errors.Join(err, t.End(errors.New("its files could not be written")))
			return admin.Started{}, admin.Refuse(http.StatusServiceUnavailable, "%s", err)
		}
	}
	return admin.Started{ID: t.ID(), Env: env, Trust: trust, Files: setup.Files, Notices: s.notices(t)}, nil
}

// launch runs the task of a row, which is new unless earlier is set. Its own
// directory has the given trust.
func (s *server) launch(row store.Task, by admin.Starter, earlier *task.Earlier, given export.Trust) (*task.Task, error) {
	s.reloading.RLock()
	defer s.reloading.RUnlock()
	offer := s.offer.Load()
	name, err := admin.ChoosePolicy(row.Policy, s.Policies())
	if err != nil {
		return nil, err
	}
	row.Identity.ID, row.Policy, row.Gateway = cmp.Or(row.Identity.ID, audit.NewID()), name, s.name
	k := s.newKeeper(row, store.JobToken{ID: by.TokenID, Expires: by.TokenExpires})
	t, err := s.start(task.Config{
		Identity: row.Identity, TTL: row.TTL, File: offer.policies[name], FindMirror: offer.findMirror,
		By: by.Name, Owner: row.Owner, Earlier: earlier, Keeper: k, Key: s.store.Key(), Release: k.release,
	})
	if err != nil {
		return nil, err
	}
	if earlier != nil && s.obey().Kill != row.Kill {
		t.Stop(task.ErrKilled)
	}
	s.tokens.Store(row.Token, t.Session())
	context.AfterFunc(t.Context(), func() {
		s.ended.Add(row.Token, t.Remains(s.recordStray))
		s.tokens.Delete(row.Token)
	})
	if dir := row.Sandbox.Export; dir != "" {
		context.AfterFunc(t.Context(), s.exports.add(dir, row.Sandbox.Mark, given))
	}
	return t, nil
}

// forget removes all that the gateway keeps of a task, but for its debts.
func (s *server) forget(row store.Task) error {
	if row.Sandbox.Files != "" {
		_ = os.RemoveAll(row.Sandbox.Files)
	}
	return s.store.RemoveTask(row.Identity.ID)
}
