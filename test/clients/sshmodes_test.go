//go:build linux && clients

package clients

import (
	"os"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/linux/firewall"
	"github.com/exeat/exeat/test/lab"
)

func TestGitOverSSHBehindAFirewall(t *testing.T) {
	for _, mode := range []string{"sidecar", "router"} {
		t.Run(mode, func(t *testing.T) {
			l := newSSHLab(t)
			l.User = lab.Operator
			lab.Need(t, "nsenter")
			l.Write("policy.yaml", strings.ReplaceAll(l.Read("policy.yaml"), " /app", " /~/app"))
			guest := l.NewNetwork("guest")
			guest.AddVeth("lan0", 1)
			serve := "exeat serve --policy policy.yaml --export ../out --mode " + mode
			if mode == "sidecar" {
				serve = guest.Root() + serve
			} else {
				serve += " --interface lan0 --default-policy policy"
			}
			gateway := l.Start("exec " + serve)
			t.Cleanup(func() {
				_ = gateway.Process.Signal(os.Interrupt) // It may have ended.
				gateway.Finish()
				if err := firewall.Remove(); err != nil {
					t.Error(err)
				}
			})
			lab.Await(t, "the gateway", func() bool { return strings.Contains(gateway.Output(), "ready\n") })
			l.Write("inside", cloneOverSSH+"git push -q origin HEAD:agent/one; git push origin HEAD:main")
			has(t, guest.Sh("../out/enter sh -e inside"), "! [remote rejected] HEAD -> main (exeat: ")
			if got := l.Read(l.Base + "/pushes"); strings.TrimSpace(got) != "refs/heads/agent/one" {
				t.Errorf("the server saw %q", got)
			}
		})
	}
}
