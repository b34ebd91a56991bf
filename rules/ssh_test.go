package rules_test

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

const hostKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"

func withHostKeys(list string) string {
	return strings.Replace(sshPolicy, "protocol: ssh", "protocol: ssh\n    host_keys: "+list, 1)
}

func TestHostKeys(t *testing.T) {
	list := `["git.example KEY", "KEY root@git", "@cert-authority *.example KEY"]`
	p := mustBindIntercepted(t, withHostKeys(strings.ReplaceAll(list, "KEY", hostKey)), rules.Options{})
	again := mustBindIntercepted(t, p.YAML(), rules.Options{}).Services()[0]
	if got := again.HostKeys(); !slices.Equal(got, []string{"@cert-authority " + hostKey, hostKey}) {
		t.Errorf("the keys are %q", got)
	}
	if again.Route() == mustBindIntercepted(t, sshPolicy, rules.Options{}).Services()[0].Route() {
		t.Error("the keys are not part of the route")
	}
	for _, policy := range []string{
		withHostKeys("[]"),
		withHostKeys("[" + hostKey[:len(hostKey)-4] + "]"),
		withHostKeys(`["@revoked ` + hostKey + `"]`),
		withHostKeys("[SHA256:abc]"),
		withHostKeys("[" + strings.Replace(hostKey, "ed25519", "rsa", 1) + "]"),
		sshPolicy + "    host_keys: [" + hostKey + "]\n",
	} {
		if _, err := bindIntercepted(t, policy, rules.Options{}); err == nil {
			t.Errorf("this is accepted:\n%s", policy)
		}
	}
}

func FuzzHostKeys(f *testing.F) {
	f.Add("@cert-authority * " + hostKey)
	f.Fuzz(func(t *testing.T, line string) {
		p, err := bindIntercepted(t, withHostKeys("["+strconv.Quote(line)+"]"), rules.Options{})
		if err != nil {
			return
		}
		if keys := p.Services()[0].HostKeys(); len(keys) != 1 || !strings.Contains(keys[0], " AAAA") {
			t.Errorf("%q gives %q", line, keys)
		}
	})
}

func TestAPresetLeavesTheRemotesOfAnSSHService(t *testing.T) {
	const preset = "version: 1\nservices:\n  github: {preset: github@1}\n"
	const service = "  code: {hosts: [github.com], protocol: ssh, allow: [git fetch /acme/*], " +
		"credential: {user: git, from: {env: KEY}}}\n"
	rewritten := func(policy string) (remotes []string) {
		env := mustBindIntercepted(t, policy, rules.Options{}).Setup(nil, "/files").Env
		for _, value := range slices.Sorted(maps.Values(env)) {
			if strings.Contains(value, "git@") {
				remotes = append(remotes, value)
			}
		}
		return remotes
	}
	if got := rewritten(preset); !slices.Contains(got, "git@github.com:") {
		t.Errorf("the preset alone rewrites %q", got)
	}
	if got := rewritten(preset + service); !slices.Equal(got, []string{"ssh://git@ssh.github.com:443/"}) {
		t.Errorf("beside the service it rewrites %q", got)
	}
}

func TestAnotherArgumentIsNoWayAroundApproval(t *testing.T) {
	p := mustBindIntercepted(t, `version: 1
services:
  box:
    hosts: [box.example]
    protocol: ssh
    allow: [ssh exec systemctl **]
    ask: [ssh exec systemctl restart app, ssh exec reboot]
    credential: {user: git, from: {env: KEY}}
`, rules.Options{})
	to, _ := rules.ParseDestination("box.example:22", false)
	for command, want := range map[string]rules.Action{
		"systemctl status app":     rules.Allow,
		"systemctl restart app":    rules.Ask,
		"systemctl restart app -q": rules.Ask,
		"reboot":                   rules.Ask,
		"reboot -f":                rules.Deny,
		"/tmp/reboot":              rules.Deny,
	} {
		request := rules.NewOperationRequest(rules.SSH, to, "", []rules.Operation{{Verb: "ssh exec", Name: command}})
		if got := p.Decide(request).Action; got != want {
			t.Errorf("%q gets %v, want %v", command, got, want)
		}
	}
}
