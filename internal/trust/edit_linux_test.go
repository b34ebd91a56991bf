package trust

import (
	"os"
	"strings"
	"testing"
)

func appendRule(content []byte) ([]byte, error) { return append(content, "rule\n"...), nil }

func TestAnEditIsTrustedAndNeedsNoReview(t *testing.T) {
	for name, c := range map[string]struct {
		before string
		edit   Edit
		want   string
	}{
		"trusted":         {"chmod 640 policy.yaml", Edit{Path: DefaultPolicy}, "strict\nrule\nrule\n"},
		"missing":         {"rm policy.yaml", Edit{Path: DefaultPolicy}, "rule\nrule\n"},
		"named":           {"true", Edit{Path: "deep/prod/p.yaml", IsNamed: true}, "strict\nrule\nrule\n"},
		"named, with ..":  {"true", Edit{Path: "../outside/p.yaml", IsNamed: true}, "strict\nrule\nrule\n"},
		"by a safe link":  {"ln -s outside ../way", Edit{Path: "../way/p.yaml", IsNamed: true}, "strict\nrule\nrule\n"},
		"with hard links": {"ln policy.yaml ../outside/hard", Edit{Path: DefaultPolicy}, "strict\nrule\nrule\n"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.trustNow(DefaultPolicy)
			r.sh(c.before)
			before, _ := os.Stat(c.edit.Path)
			run := r.begin()
			c.edit.Change = appendRule
			r.must(r.Edit(c.edit))
			r.must(r.Edit(c.edit))
			changed, err := run.End()
			r.must(err)
			data, err := r.ReadTrusted(c.edit.Path)
			if err != nil || string(data) != c.want || len(changed) > 0 {
				t.Errorf("got %q, %v; changed: %v", data, err, changed)
			}
			if after, _ := os.Stat(c.edit.Path); before != nil && after.Mode() != before.Mode() {
				t.Errorf("the mode was %v, and is %v", before.Mode(), after.Mode())
			}
			r.sh("! grep -qs rule ../outside/hard")
		})
	}
}

func TestAnEditLeavesASandboxsWorkAlone(t *testing.T) {
	const deep = "deep/prod/p.yaml"
	for name, c := range map[string]struct {
		before, inside string
		edit           Edit
		why            string
	}{
		"changed":          {inside: "echo open >policy.yaml", why: "could have changed"},
		"created":          {inside: "rm policy.yaml; echo open >policy.yaml", why: "could have changed"},
		"not trusted":      {before: "echo cloned >policy.yaml", why: "is not trusted"},
		"a pipe":           {inside: "rm policy.yaml; mkfifo policy.yaml", why: "special file"},
		"a link to a twin": {inside: "ln -sf ../outside/p.yaml policy.yaml", why: "is a link"},
		"a broken link":    {inside: "ln -sf ../outside/new policy.yaml", why: "is a link"},
		"a link on the path": {
			inside: "mv deep/prod deep/old; ln -s ../../outside deep/prod",
			edit:   Edit{Path: deep, IsNamed: true},
			why:    "could have made the link",
		},
		"named and removed": {inside: "rm " + deep, edit: Edit{Path: deep, IsNamed: true}, why: "no such file"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.trustNow(DefaultPolicy)
			r.expect(deep, true)
			r.sh(c.before)
			run := r.begin()
			r.sh(c.inside)
			if c.edit.Path == "" {
				c.edit.Path = DefaultPolicy
			}
			c.edit.Change = appendRule
			if err := r.Edit(c.edit); err == nil || !strings.Contains(err.Error(), c.why) {
				t.Errorf("got %v, want an error with %q", err, c.why)
			}
			_, err := run.End()
			r.must(err)
			r.sh("! grep -rq -D skip rule . ../outside")
		})
	}
}

func TestAnEditIsNotLedOutOfItsDirectoryAfterItHasRead(t *testing.T) {
	r := newFixture(t)
	r.expect("deep/prod/p.yaml", true)
	run := r.begin()
	err := r.Edit(Edit{Path: "deep/prod/p.yaml", IsNamed: true, Change: func(content []byte) ([]byte, error) {
		r.sh("mv deep/prod deep/old; ln -s ../../outside deep/prod")
		return appendRule(content)
	}})
	if err == nil {
		t.Error("the edit went through")
	}
	_, err = run.End()
	r.must(err)
	r.sh("! grep -rq rule ../outside")
}
