//go:build linux

package e2e

import (
	"crypto/ed25519"
	"crypto/sha512"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/test/lab"
)

// These are records of the kind signature, as logged shows them.
const (
	signed    = "signature allow signing"
	notSigned = "signature deny operation_not_allowed signing"
)

// newSigningKey makes the key ~/key, and returns its fingerprint.
func newSigningKey(t *testing.T, l *lab.Lab) string {
	t.Helper()
	lab.Need(t, "ssh-keygen")
	return strings.Fields(l.Sh(0, "ssh-keygen -q -t ed25519 -N '' -C work -f ~/key; ssh-keygen -lf ~/key.pub"))[1]
}

func TestCommitsAreSignedWithAKeyInTheUsersAgent(t *testing.T) {
	// OpenSSH needs an entry in /etc/passwd, which the ordinary user has only inside a sandbox.
	l := site.New(t, lab.Contained)
	lab.Need(t, "ssh-agent")
	fingerprint := newSigningKey(t, l)
	l.Env = append(l.Env, "SSH_AUTH_SOCK="+l.Base+"/agent/socket")
	awaitOutput(t, l.Start("mkdir ../agent; exec ssh-agent -D -a $SSH_AUTH_SOCK"), "Agent pid")
	// The repository's own settings are those of a user who signs with GnuPG.
	l.Sh(0, `ssh-keygen -q -t ed25519 -N '' -C other -f ~/other; ssh-add -q ~/other ~/key
		git config --global user.name Ada; git config --global user.email ada@example.test
		git config --global commit.gpgSign true
		git init -q; git config gpg.format openpgp; git config user.signingKey 0123ABCD`)

	has(t, l.Sh(0, "exeat init -"), "# signing: {from: {ssh_agent:")
	for range 2 {
		out := l.Run("", "git commit -q --allow-empty -m plain")
		if strings.Count(out, "are not signed") != 1 || !strings.Contains(out, "signing: {from:") {
			t.Errorf("without signing, the user is told:\n%s", out)
		}
	}

	l.Write("policy.yaml", "version: 1\nsigning: {from: {ssh_agent: ~/key.pub}}\n")
	out := l.Run("--policy policy.yaml", `git commit -q --allow-empty -m signed; git tag -s -m one v1
		git log -1 --show-signature; git verify-tag v1; ssh-add -l`+"\n"+mustAllFail(
		"test -e "+l.Base+"/agent/socket", "test -e ~/key", "ssh-add -D", "ssh-add -T $(git config user.signingKey)",
		"echo | ssh-keygen -Y sign -n file -f $(git config user.signingKey)"))
	has(t, out, `Good "git" signature`, "signed 2 commits or tags with "+fingerprint, `and not in "file"`)
	lacks(t, out, "are not signed", "other (ED25519)", "--allow")
	has(t, l.Sh(0, "ssh-add -l"), "other (ED25519)", fingerprint)
	wantAll(t, "the records", logged(l, audit.Signature)[:3], signed, signed, notSigned)

	// The first record has the hash of the commit without its signature.
	payload := l.Sh(0, "git cat-file commit HEAD | sed '/^gpgsig /,/END SSH SIGNATURE/d'")
	has(t, l.Read(l.State+"/audit.jsonl"),
		fmt.Sprintf(`"signed":"sha512:%x","fingerprint":%q`, sha512.Sum512([]byte(payload)), fingerprint))
	has(t, l.Sh(125, "exeat run --policy policy.yaml --read ../agent -- true"), "the socket of your SSH agent")
}

// commitSigned makes a signed commit in a new repository, and verifies it.
const commitSigned = `cd $(mktemp -d); git init -q
	git -c user.name=Ada -c user.email=ada@example.test commit -q -S --allow-empty -m signed && git verify-commit HEAD`

func TestEachUserSignsWithAKeyFile(t *testing.T) {
	lab.Need(t, "ssh-keygen")
	block, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "")
	if err != nil {
		t.Fatal(err)
	}
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		l.Write(l.Home+"/key", string(pem.EncodeToMemory(block)))
		l.Write("policy.yaml", "version: 1\nsigning: {from: {file: ~/key}}\n")
		out := l.Run("--policy policy.yaml", mustAllFail("test -e ~/key")+commitSigned)
		has(t, out, `Good "git" signature`, "signed 1 commit or tag with SHA256:")
	})
}

func TestServedTasksSign(t *testing.T) {
	f := newFirewallLab(t)
	newSigningKey(t, f.Lab)
	f.Env = append(f.Env, "TMPDIR="+f.Base)
	f.policy("main", getOnlyPolicy)
	f.policy("plain", getOnlyPolicy)
	pod := f.NewNetwork("pod")
	box := f.NewNetwork("box")
	f.enter = pod.Root()
	flags := "--mode sidecar --default-policy main --listen 127.0.0.1:3128"
	f.serve(flags)
	// signs reports whether a command with the prefix enter can sign with the export in dir.
	signs := func(enter, dir string) bool {
		return strings.Contains(f.Sh(0, enter+dir+`/enter sh -c "$1" || true`, commitSigned), `Good "git" signature`)
	}
	const withKey = "signing: {from: {file: ~/key}}\n"
	reload := func(policy string) {
		f.policy("main", policy)
		f.Sh(0, "exeat reload")
	}
	// The sidecar's own task gets its socket and its settings by this reload.
	reload(withKey)
	const start = "exeat task start --policy main "
	has(t, f.Sh(1, start), "needs a socket that only this sandbox can use")
	f.Sh(0, start+"--id token --export ../token; "+start+"--export ../box --netns "+box.Path+
		"; exeat task start --policy plain --id parent; "+start+"--parent parent --export ../child")
	if !signs(pod.Root(), "../out") || !signs(box.Root(), "../box") || !signs("", "../token") {
		t.Fatalf("a task cannot sign: %q", logged(f.Lab, audit.Signature))
	}
	if signs("", "../out") || signs(pod.Root(), "../box") {
		t.Error("a process outside the sandbox's namespace can sign")
	}
	if signs("", "../child") {
		t.Error("a child signs although its parent may not")
	}

	reload(getOnlyPolicy)
	if signs("", "../token") {
		t.Error("a task signs after a reload has removed its key")
	}
	lacks(t, f.Sh(0, "../out/enter env"), "signing.sock")
	reload(withKey)
	if !signs(pod.Root(), "../out") {
		t.Error("a task cannot sign after its key has come back")
	}

	f.crash()
	f.serve(flags)
	if !signs(pod.Root(), "../out") || !signs("", "../token") {
		t.Fatalf("a task cannot sign after a restart:\n%s", f.server.Output())
	}
	f.Sh(0, "exeat task end token")
	if signs("", "../token") {
		t.Error("a task signs after its end")
	}
	f.Sh(0, "exeat kill")
	if signs(pod.Root(), "../out") {
		t.Error("a task signs with the kill switch on")
	}
	wantAll(t, "the records", logged(f.Lab, audit.Signature),
		signed, signed, signed, notSigned, notSigned, signed, signed, signed)
}
