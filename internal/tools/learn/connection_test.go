package learn

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// sshRecords are those of a session in which a push to main was refused.
func sshRecords() (records []audit.Record) {
	operations := []string{"", "git fetch", "git prepare", "git push refs/heads/x", "git push refs/heads/main"}
	for _, operation := range operations {
		r := allowedRecord("GET git.test/acme/app.git " + operation)
		r.Kind = audit.TCP
		r.Protocol = "ssh"
		r.Port = 22
		r.Method = ""
		r.Credential = "code"
		records = append(records, r)
	}
	records[0].Path = ""
	records[1].Count = 7
	records[4].Phase = ""
	records[4].Verdict = "deny"
	records[4].Reason = rules.OperationNotAllowed
	return records
}

const sshBase = `version: 1
services:
  code:
    hosts: [git.test]
    protocol: ssh
    allow: [git push /acme/app refs/heads/main]
    credential: {user: git, from: {env: KEY}}
`

func TestOperationsOnAConnectionAreLearnt(t *testing.T) {
	policy, notes := learnPolicy(t, Config{}, sshRecords()...)
	has(t, policy, "git.test:22", "protocol: ssh", "- git fetch /acme/app\n", "- git push /acme/app refs/heads/x #",
		"requests had a credential")
	has(t, notes, "left out: 1 of the requests, those that are statements or commands that no rule allowed")

	base := filepath.Join(t.TempDir(), "base.yaml")
	must(t, os.WriteFile(base, []byte(sshBase), 0o600))
	policy, _ = learnPolicy(t, Config{Base: base}, sshRecords()...)
	has(t, policy, "- git fetch /acme/app # review: learnt, and gets any credential of the service")
}

func TestOperationsOnAConnectionAreReplayed(t *testing.T) {
	file, err := rules.Parse("policy.yaml", []byte(sshBase))
	must(t, err)
	replay, err := NewReplay(file, rules.Options{})
	must(t, err)
	for _, r := range sshRecords() {
		must(t, replay.Add(r))
	}
	has(t, replay.Changes().String(), "8 newly refused, 0 newly asked, 1 newly allowed, 0 still refused, 2 unchanged",
		"7  ssh://git.test/acme/app.git git fetch (was allow, now operation_not_allowed)")
}
