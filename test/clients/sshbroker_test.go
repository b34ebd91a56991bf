//go:build linux && clients

package clients

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// These tests put OpenSSH and git, with their default settings, on one side of protocol ssh, and Debian's sshd on
// the other.

const brokeredSSH = `version: 1
services:
  code:
    hosts: ["git.test:2222"]
    protocol: ssh
    allow:
      - git fetch /app
      - git push /app refs/heads/agent/**
      - git delete /app refs/heads/agent/tmp
      - git option /app ci.skip
      - ssh exec echo **
      - ssh exec cat **
      - ssh exec ./script *
      - ssh exec yes
      - ssh exec printenv *
      - ssh env STAGE
      MORE
    credential: {user: lab, from: {file: ../key}}
`

// newSSHLab starts sshd with the repositories app and secret. The operator's known_hosts has only its RSA key, hashed.
func newSSHLab(t *testing.T, moreRules ...string) *lab.Lab {
	l := newLab(t, "sshd/bin", "openssh/bin")
	l.Write(l.Base+"/script", `#!/bin/sh
		case $1 in fail) echo out; echo err >&2; exit 7 ;; die) kill -TERM 0 ;;
		tty) test -t 0 && echo terminal ;; esac`)
	l.Sh(0, `cd ..; for key in key host signer authority; do ssh-keygen -qt ed25519 -N '' -f $key; done
		ssh-keygen -qt rsa -b 2048 -N '' -f hostrsa; ssh-keygen -qs authority -h -I host -n git.test host.pub
		mkdir -p ~/.ssh; echo "[git.test]:2222 $(cat hostrsa.pub)" >~/.ssh/known_hosts
		ssh-keygen -qH -f ~/.ssh/known_hosts
		git config --global user.name Ada; git config --global user.email ada@example.com
		git init -qb main seed; for n in 1 2; do git -C seed commit -q --allow-empty -m $n; done
		for name in app secret; do git clone -q --bare seed $name.git; done
		git -C app.git config receive.advertisePushOptions true; git -C app.git config receive.certNonceSeed seed
		printf '#!/bin/sh\necho "$GIT_PUSH_OPTION_0${GIT_PUSH_CERT:+signed}" $(cut -d" " -f3) >>../pushes\n' \
			>app.git/hooks/pre-receive; chmod +x app.git/hooks/pre-receive; mv signer work/`)
	startDaemon(t, l, "listening on 0.0.0.0 port 2222.", `"$(command -v sshd)" -De -f /dev/null -p 2222 `+
		`-h "$PWD/host" -h "$PWD/hostrsa" -o "AuthorizedKeysFile $PWD/key.pub" -o StrictModes=no -o PidFile=none `+
		`-o "HostCertificate $PWD/host-cert.pub" -o "TrustedUserCAKeys $PWD/users.pub" `+
		`-o 'AcceptEnv *' -o 'Subsystem sftp internal-sftp'`)
	l.Write("policy.yaml", strings.Replace(brokeredSSH, "MORE", strings.Join(moreRules, "\n      "), 1))
	return l
}

const cloneOverSSH = `git clone -q ssh://anyone@git.test:2222/~/app app; cd app
	head -c 3000000 /dev/urandom >data; git add data; git commit -qm more
	`

func TestGitOverSSH(t *testing.T) {
	l := newSSHLab(t)
	// The server finds the repositories in the account's home.
	l.Write("policy.yaml", strings.ReplaceAll(l.Read("policy.yaml"), " /app", " /~/app"))
	out := l.Run("--policy policy.yaml", cloneOverSSH+`
		git push -q origin HEAD:agent/one HEAD:agent/tmp
		git push -q origin :agent/tmp
		git push -q origin HEAD:agent/one
		git push -q --atomic -o ci.skip origin HEAD:refs/heads/agent/option
		git -c gpg.format=ssh -c user.signingKey=../signer push -q --signed origin HEAD:refs/heads/agent/signed
		GIT_TRACE_PACKET=1 git fetch 2>&1 | grep -m1 -o '< version 2'
		git -c protocol.version=0 clone -q --depth 1 "$(git remote get-url origin)" ../shallow
		git -C ../shallow commit -q --allow-empty -m shallow; git -C ../shallow push -q origin HEAD:agent/shallow
		git archive --remote origin agent/one | tar t
		/usr/bin/ssh -p 2222 git.test git-lfs-authenticate app download`)
	has(t, out, "< version 2", "data\n{}\n",
		"pushed to git.test:2222/~/app: refs/heads/agent/one, refs/heads/agent/tmp",
		"deleted from git.test:2222/~/app: refs/heads/agent/tmp")
	nothingRefused(t, l)
	pushes := l.Read(l.Base + "/pushes")
	has(t, pushes, "refs/heads/agent/one refs/heads/agent/tmp", "ci.skip refs/heads/agent/option",
		"signed refs/heads/agent/signed", "refs/heads/agent/shallow")

	out = l.Run("--policy policy.yaml", `cd app; fails() { if "$@"; then exit 1; fi; }
		head -c 9000000 /dev/urandom >data; git commit -qam refused
		fails git push origin HEAD:agent/two HEAD:main
		fails git push origin :agent/one
		fails git push -o ci.variable=X origin HEAD:agent/two
		fails git -c gpg.format=ssh -c user.signingKey=../signer push --signed origin HEAD:main
		fails git push --receive-pack 'echo git-receive-pack' origin HEAD:main
		fails git ls-remote ssh://git.test:2222/~/secret`)
	has(t, out, "! [remote rejected] HEAD -> main (exeat: ", "HEAD -> agent/two (exeat: a push is refused as a whole)",
		"! [remote rejected] agent/one (exeat: ", "push option ci.variable", "another form than git's own",
		"fetch from ~/secret")
	if got := l.Read(l.Base + "/pushes"); got != pushes {
		t.Errorf("the server saw a refused push: %s", got)
	}
	l.Sh(0, `! git -C ../app.git cat-file -e $(git -C app rev-parse HEAD) 2>/dev/null`)
}

func TestGitAndSFTPDoNotWaitForWhatStartsLikeASecret(t *testing.T) {
	l := newSSHLab(t, "- ssh subsystem sftp")
	l.Env = append(l.Env, "PAT=github_pat_"+strings.Repeat("4f9a1c7e0b", 8))
	l.Write("policy.yaml", strings.ReplaceAll(l.Read("policy.yaml"), " /app", " /~/app")+
		"  api: {hosts: [api.test], allow: [GET /**], credential: {placeholder: TOKEN, from: {env: PAT}}}\n")
	l.Sh(0, "git -C ../app.git branch use-github main")
	out := l.Run("--policy policy.yaml", cloneOverSSH+`git fetch -q origin use-github
		git -c protocol.version=0 fetch -q; git push -q origin HEAD:agent/github
		echo on github >file; scp -P 2222 file git.test:copy; scp -P 2222 git.test:copy back; cat back
		scp -P 2222 git.test:key key; grep -c XXXXXXXX key`)
	has(t, out, "on github\n")
}

func TestLFSGoesFromAnSSHRemoteToHTTPS(t *testing.T) {
	l := newSSHLab(t)
	lab.Need(t, "git-lfs")
	l.Write("policy.yaml", l.Read("policy.yaml")+"  web: {hosts: [git.test], allow: [git fetch /other]}\n")
	out := l.Run("--policy policy.yaml", `git init -q; git remote add origin ssh://git.test:2222/app.git
		if git lfs locks; then exit 1; fi`)
	has(t, out, "https://git.test/app.git/info/lfs/locks")
}

func TestSSHCommands(t *testing.T) {
	l := newSSHLab(t)
	for _, ssh := range []string{"ssh", "/usr/bin/ssh"} {
		out := l.Run("--keep-home --policy policy.yaml", `s() { `+ssh+` -p 2222 "$@"; }
			s git.test echo "'a  b;c'" '"it'"'"'s"' 'a\\z!'
			s root@git.test ./script fail 2>err || echo "status $? $(cat err)"
			s git.test ./script die || echo "killed $?"
			head -c 5000000 /dev/urandom >blob; s git.test cat <blob | cmp - blob
			s git.test yes | head -1
			s git.test cat key | grep -c XXXXXXXX
			s -o SetEnv=STAGE=test git.test printenv STAGE
			s -fNM -S /tmp/master -o ServerAliveInterval=1 git.test
			for n in 1 2 3; do s -S /tmp/master git.test cat <blob | cmp - blob & jobs="$jobs $!"; done
			for job in $jobs; do wait $job; done; s -S /tmp/master -O exit git.test
			# This entry is stale in the next run.
			ssh-keyscan -p 2222 git.test >>~/.ssh/known_hosts`)
		has(t, out, `a  b;c it's a\z!`, "out\nstatus 7 err", "killed 255", "y\n", "test\n")
		nothingRefused(t, l)
	}

	out := l.Run("--policy policy.yaml", `s() { if ssh -p 2222 "$@" </dev/null; then exit 1; fi; }
		s git.test touch planted; s git.test 'echo a; touch planted'; s git.test 'echo $(touch planted)'
		s git.test; s -tt git.test ./script tty; s -W localhost:2222 git.test; s -s git.test sftp
		s -o SetEnv=LD_PRELOAD=x git.test printenv LD_PRELOAD
		s -o ExitOnForwardFailure=yes -R 8080:localhost:80 git.test echo
		ssh-agent ssh -A -p 2222 git.test printenv SSH_AUTH_SOCK && exit 1 || true`)
	has(t, out, "run touch planted", `it has ';'`, `it has '$'`, "open a shell", "use a terminal", "subsystem sftp",
		"forward a connection to localhost:2222", "variable LD_PRELOAD", "no rule can allow agent forwarding")
	l.Sh(0, "test ! -e ../planted")
}

func TestSSHRulesForTheRest(t *testing.T) {
	l := newSSHLab(t, "- ssh shell", "- ssh pty", "- ssh subsystem sftp", "- ssh forward localhost:2222",
		"- ssh listen localhost:2224", "- ssh forward localhost:2224")
	out := l.Run("--policy policy.yaml", `s() { ssh -p 2222 "$@"; }
		echo 'echo from a $0' | s -T git.test
		s -tt git.test ./script tty </dev/null
		echo copied >file; scp -P 2222 file git.test:copy; s git.test cat copy
		s -W localhost:2222 git.test </dev/null | head -c 8; echo
		# The server's port 2224 leads back into the sandbox, and from there to the gateway.
		s -fNM -S /tmp/master -o ExitOnForwardFailure=yes -R 2224:git.test:2222 git.test
		s -W localhost:2224 git.test </dev/null | head -1; s -S /tmp/master -O exit git.test`)
	has(t, out, "from a -sh", "terminal", "copied", "SSH-2.0-\n", "Exeat")
	nothingRefused(t, l)
}

func TestSSHChecksTheServer(t *testing.T) {
	l := newSSHLab(t)
	const hello = "ssh -p 2222 git.test echo hello || true"
	has(t, l.Run("--policy policy.yaml", hello), "hello")
	l.Sh(0, `echo "[git.test]:2222 $(cat ../key.pub)" >~/.ssh/known_hosts`)
	has(t, l.Run("--policy policy.yaml", hello), "does not match known_hosts", "ssh-keygen -R '[git.test]:2222'")
	l.Sh(0, `echo "@cert-authority *.test $(cat ../authority.pub)" >~/.ssh/known_hosts`)
	has(t, l.Run("--policy policy.yaml", hello), "hello")
	l.Sh(0, `echo "@revoked * $(cat ../host.pub)" >>~/.ssh/known_hosts`)
	has(t, l.Run("--policy policy.yaml", hello), "is revoked")
	l.Sh(0, `rm ~/.ssh/known_hosts`)
	has(t, l.Run("--policy policy.yaml", hello), "is not in known_hosts", "host_keys")

	// What a sandbox has written there is not believed.
	l.Sh(0, `cp ../host.pub .; rm -r ~/.ssh; mkdir linked; ln -s "$PWD/linked" ~/.ssh`)
	has(t, l.Run("--policy policy.yaml", `echo "* $(cat host.pub)" >linked/known_hosts; `+hello),
		"cannot use a known_hosts file")

	policy := l.Read("policy.yaml") + "    host_keys: [" + strings.TrimSpace(l.Read("host.pub")) + "]\n"
	l.Write("pinned.yaml", policy)
	has(t, l.Run("--policy pinned.yaml", hello), "hello")
}

func TestSSHKeysFromAnAgentAndFromVault(t *testing.T) {
	l := newSSHLab(t)
	from := func(source string) {
		l.Write("policy.yaml", strings.NewReplacer("MORE", "", "{file: ../key}", source).Replace(brokeredSSH))
	}
	const hello = "ssh -p 2222 git.test echo hello || true"
	from("{ssh_agent: ../key.pub}")
	has(t, l.Sh(0, `ssh-agent sh -ec 'ssh-add -q ../authority ../key
		exeat run --policy policy.yaml -- sh -c "$0"' "$1"`, hello), "hello\n")

	vault := lab.StartVault(t)
	vault.Post("sys/mounts/ssh", `{"type": "ssh"}`)
	authority, _ := vault.Post("ssh/config/ca", `{"key_type": "ed25519"}`).Data["public_key"].(string)
	vault.Post("ssh/roles/deploy", `{"key_type": "ca", "allow_user_certificates": true, "allowed_users": "lab"}`)
	l.Env = append(l.Env, "VAULT_ADDR="+vault.Address(), "VAULT_TOKEN="+lab.VaultToken)
	from("{vault_ssh: ssh/sign/deploy}")
	has(t, l.Run("--policy policy.yaml", hello), "does not accept the key of service code for user lab")
	l.Write(l.Base+"/users.pub", authority)
	has(t, l.Run("--policy policy.yaml", hello), "hello\n")
}

func TestSSHThroughAServingGateway(t *testing.T) {
	l := newSSHLab(t)
	l.Write("policy.yaml", strings.ReplaceAll(l.Read("policy.yaml"), " /app", " /~/app"))
	gateway := l.Start("exec exeat serve --mode proxy --listen 127.0.0.1:8000 --policy policy.yaml")
	lab.Await(t, "the gateway", func() bool { return strings.Contains(gateway.Output(), "127.0.0.1:8000") })
	l.Write("inside", cloneOverSSH+`git push -q origin HEAD:agent/proxied
		git ls-remote ssh://other.test:2222/app || true`)
	out := l.Sh(0, `exeat task start --export 'the export' >/dev/null; 'the export/enter' sh -e inside`)
	has(t, out, "host_not_allowed")
	has(t, l.Read(l.Base+"/pushes"), "refs/heads/agent/proxied")

	// What enter has left in the home serves a later task, and does nothing outside one.
	const ssh = "ssh -F ~/.ssh/config -o UserKnownHostsFile=$HOME/.ssh/known_hosts2 -p 2222 "
	has(t, l.Sh(0, `rm -r 'the export'; exeat task start --export later >/dev/null
		later/enter `+ssh+`git.test echo hello`), "hello\n")
	if out := l.Sh(0, ssh+"-G git.test"); strings.Contains(out, "proxycommand") {
		t.Errorf("ssh still uses the gateway:\n%s", out)
	}
}
