package task

import (
	"github.com/exeat/exeat/internal/login"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

var _ proxy.LoginTask = proxyTask{}

func (t proxyTask) IsTokenRequest(r *rules.Request) bool { return t.broker.IsTokenRequest(r) }

func (t proxyTask) AnswerTokenRequest(x login.Exchange) (login.Reply, error) {
	return t.broker.AnswerTokenRequest(x)
}

// useLogin implements [rules.Options.UseLogin].
func (c Config) useLogin(spec credentials.Login) bool { return c.Logins != nil && c.Logins.Uses(spec) }
