//go:build linux

package e2e

import (
	"testing"

	"github.com/exeat/exeat/test/lab"
)

func TestACommandRunsOnlyUnderATrustedPolicyAndMayPrompt(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write("../unlock", "touch $0.ran; printf 'Password: ' >&2; read typed; test x$typed = xright && echo "+secret)
	script := l.Sh(0, `printf %s "$(realpath ../unlock)"`)
	writeAPIPolicy(l, "{command: [sh, "+script+"]}")
	has(t, l.Sh(125, "exeat run --policy policy.yaml -- true"), "runs a program", "exeat trust policy.yaml")
	has(t, l.Sh(0, "exeat check policy.yaml"), "runs a program outside the sandbox")
	has(t, l.Sh(0, "exeat trust --yes && test ! -e ../unlock.ran"), "as you: sh "+script)
	// Without a terminal, standard error may be a log.
	out := l.Sh(125, "exeat run -- true")
	has(t, out, "exit status 1", "run it yourself")
	lacks(t, out, "Password")
	wantNoTraffic(t, l)

	l.Write("call", `echo $((1+1))ready; read line
		curl -sS -H "Authorization: Bearer $TOKEN" https://api.test/v1/$line`)
	c := openConsole(t, l)
	c.press("exeat run -- sh call; echo status $?\r", "Password: ")
	c.press("right\r", "2ready")
	c.press("me\r", "hello from api.test", "status 0")
	lacks(t, c.Output(), secret)
	has(t, l.Seen().Requests[0].Header.Get("Authorization"), "Bearer "+secret)
}

func TestASidecarRunsNoCommands(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	flags := writeAPIPolicy(l, "{command: [gh, auth, token]}")
	has(t, l.Sh(2, "exeat serve --mode sidecar --allow-commands "+flags), "a sidecar cannot take --allow-commands")
}
