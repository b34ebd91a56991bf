package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"time"

	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// This file finds a task by its token.

// maxEndedTokens is how many are still refused for the reason that their tasks ended. Older
// ones get unknown_task.
const maxEndedTokens = 4096

func digestOf(token string) string {
	digest := sha256.Sum256([]byte(token))
	return hex.EncodeToString(digest[:])
}

// lookupInterval is how often unknown tokens, however many, have a gateway ask its fleet's store.
const lookupInterval = 100 * time.Millisecond

func (s *server) identify(token string) *proxy.Session {
	digest := digestOf(token)
	if session := s.sessionOf(digest); session != nil || s.fleet == nil || token == "" {
		return session
	}
	time.Sleep(time.Until(time.Now().Truncate(lookupInterval).Add(lookupInterval)))
	if s.fleet.CatchUp(context.Background()) != nil {
		return s.fleet.cutOff
	}
	return s.sessionOf(digest)
}

func (s *server) sessionOf(digest string) *proxy.Session {
	live, _ := s.tokens.Load(digest)
	session, ok := live.(*proxy.Session)
	if !ok {
		session, _ = s.ended.Get(digest)
	}
	return session
}

// proxyVariables point a sandbox at the listener.
func (s *server) proxyVariables(token string) map[string]string {
	const local = "localhost,127.0.0.1,::1"
	proxyURL := (&url.URL{Scheme: "http", User: url.UserPassword("exeat", token), Host: s.address}).String()
	return map[string]string{
		"HTTP_PROXY": proxyURL, "HTTPS_PROXY": proxyURL, "NO_PROXY": local,
		"http_proxy": proxyURL, "https_proxy": proxyURL, "no_proxy": local,
		"NODE_USE_ENV_PROXY": "1",
	}
}

// knowByToken takes the token's digest.
func (s *server) knowByToken(t *task.Task, digest string, inert error) {
	session := t.Session()
	if inert != nil {
		why := rules.Refusal{Reason: rules.UnknownTask, Message: "this gateway cannot take the task's policy", Hint: "the gateway's operator finds the cause on its stderr"}
		session = task.Vacancy(s.proxy, why, s.recordStray).Session()
	}
	s.tokens.Store(digest, session)
	context.AfterFunc(t.Context(), func() {
		s.ended.Add(digest, t.Remains(s.recordStray).Session())
		s.tokens.CompareAndDelete(digest, session)
	})
}
