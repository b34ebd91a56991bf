//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/lab"
)

// refuses is a script that fails if any of its commands works.
func refuses(commands ...string) string {
	var script strings.Builder
	for _, command := range commands {
		fmt.Fprintf(&script, "if (%s) 2>/dev/null; then echo %q; exit 1; fi\n", command, "worked: "+command)
	}
	return script.String()
}

func TestWhatIsShared(t *testing.T) {
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		for _, path := range []string{l.Home + "/.ssh/id", "../beside/file", "../read/file", "../write/file", "sub/file"} {
			l.Write(path, "text\n")
		}
		flags := "--read ../read --write ../write --read sub"
		l.Run(flags, "cat ../read/file sub/file; echo new >../write/new; echo new >new; touch ~/x /tmp/x /run/x /dev/shm/x; echo >/dev/null\n"+refuses(
			"cat ~/.ssh/id", "cat ../beside/file", "ls "+l.State, "touch ../read/x", "touch sub/x", "mv sub moved", "touch /usr/x", "touch /etc/x", "touch /x",
			"echo 1 >/proc/sys/net/ipv4/ip_forward", "chmod 666 /dev/null", "chmod 444 /proc/version", "cat /proc/1/environ", "readlink /proc/1/fd/3"))
		has(t, l.Sh(0, "cat new ../write/new; test -O new; ls -A ~"), "new\nnew\n.local\n.ssh\n")
		l.Run("", refuses("test -e ~/x", "test -e /tmp/x", "cat ../read/file"))

		l.Run("--keep-home", "echo kept >~/note")
		has(t, l.Run("--keep-home", "cat ~/note"), "kept")
		l.Sh(1, "cd sub; exeat run --keep-home -- cat ~/note")
	})
}

func TestTheWorkingDirectoryMayBeAnywhere(t *testing.T) {
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		for _, dir := range []string{l.Home + "/code/my project", l.Base + "/" + strings.Repeat("long", 50)} {
			l.Write(dir+"/file", "")
			has(t, l.Sh(0, `ln -sfn "$1" ../link; cd ../link; exeat run --state "$1-state" -- sh -c 'pwd; ls; rm file'`, dir), dir+"\nfile\n")
		}
		has(t, l.Sh(125, "cd; exeat run -- true"), "holds Exeat's state", "--state")
		has(t, l.Sh(125, "cd /; exeat run -- true"), "cannot be shared")
		l.Sh(0, "cd; exeat run --state ../state -- test -d code")
		l.Sh(0, "env -u HOME exeat run --state ../state -- sh -c 'touch ~/x'")
	})
}

func TestTheSandboxCannotSteerTheGateway(t *testing.T) {
	lab.Need(t, "git")
	lab.Need(t, "unshare")
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		brokered(l, fromEnv)
		l.Sh(0, "git init -q --template=; mkdir -p ci/logs; mv policy.yaml ci/real.yaml; ln -s ci/real.yaml policy.yaml; cp $(command -v exeat) .; touch ci/other")
		policy := l.Read("policy.yaml")
		out := l.Sh(0, `./exeat run --policy policy.yaml --audit ci/logs/audit.jsonl -- sh -ec "$1"`, refuses(
			"echo >>policy.yaml", "rm policy.yaml", "ln -sf /dev/null policy.yaml", "mv ci moved", "mv ci/real.yaml ci/x", "ln ci/real.yaml hard",
			"grep task ci/logs/audit.jsonl", "echo >>ci/logs/audit.jsonl", "rm ci/logs/audit.jsonl", "mv ci/logs ci/moved",
			"touch .git/hooks/pre-commit", "git config core.fsmonitor evil", "mv .git/hooks .git/h", "mv .git .g", "rm exeat",
			"unshare -Urm true", "umount ci/real.yaml",
		)+"git add ci/other; git mv ci/other .; git -c user.name=a -c user.email=a@b commit -qm works; echo /tmp >.git/commondir")
		if l.Read("policy.yaml") != policy {
			t.Error("the policy changed")
		}
		has(t, l.Read("ci/logs/audit.jsonl"), `"operation":"start"`, `"operation":"end"`)
		has(t, out+l.Sh(0, "git log --oneline"), "commondir, which would have git run hooks of its choice; it was removed", "works")
	})
}

func TestUnsafeSharesAreRefused(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write("../keys/key", secret)
	l.Write("key", secret)
	l.Sh(0, "ln -s ../keys planted; ln -s ~/.profile audit.jsonl")
	for _, c := range [][3]string{
		{"{file: key}", "", "the working directory " + l.Dir + " holds a secret"},
		{"{file: ../keys/key}", "--read ../keys", "--read " + l.Base + "/keys holds a secret"},
		{"{file: planted/key}", "", "which a sandbox can change"},
		{fromEnv, "--state state", "holds Exeat's state"},
		{fromEnv, "--write ~", "holds Exeat's state"},
		{fromEnv, "--read planted", "symbolic link"},
		{fromEnv, "--audit audit.jsonl", "symbolic link"},
		{fromEnv, "--audit out >>out", "could rewrite it"},
		{fromEnv, "--read /proc/self", "cannot be shared"},
		{fromEnv, "--read missing", "no such file"},
		{fromEnv, "</", "could leave the sandbox"},
	} {
		has(t, l.Sh(125, "exeat run "+brokered(l, c[0])+" "+c[1]+" -- touch ran"), c[2])
	}
	l.Sh(0, "test ! -e ran && test ! -e ~/.profile")
}

// The lab has its own view of /opt, so the files here are none of the machine's.
func TestSecretsInSystemDirectories(t *testing.T) {
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		if err := unix.Mount("lab", "/opt", "tmpfs", 0, "mode=0755"); err != nil {
			lab.Skip(t, "there is no /opt to mount on")
		}
		t.Cleanup(func() { _ = unix.Unmount("/opt", unix.MNT_DETACH) })
		for name, mode := range map[string]os.FileMode{"public": 0o644, "key": 0o644, "roots": 0o600} {
			l.Write("/opt/app/"+name, name+"-content")
			_ = os.Chmod("/opt/app/"+name, mode)
		}
		p := startPaused(t, l, brokered(l, "{file: /opt/app/key}"), "true"+pause+"cat /opt/app/* /opt/app/key /etc/shadow")
		l.Write("/opt/app/new", "key-content")
		_, _ = os.Chmod("/opt/app/new", 0o644), os.Rename("/opt/app/new", "/opt/app/key")
		out := resume(l, p)
		has(t, out, "public-content")
		lacks(t, out, "key-content", "root:")
		if l.User != lab.Ordinary {
			lacks(t, out, "roots-content")
		}
	})
}

func TestToolchains(t *testing.T) {
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		const node = "/.nvm/versions/node/v22"
		for path, content := range map[string]string{
			node + "/bin/tool": "#!/bin/sh\ncat ~" + node + "/lib/data\n", node + "/lib/data": "from nvm\n", node + "/etc/npmrc": secret,
			"/.cargo/bin/rustup": "#!/bin/sh\ncat ~/.rustup/settings\n", "/.rustup/settings": "from rustup\n", "/.cargo/credentials.toml": secret,
			"/apps/x/bin/linked": "#!/bin/sh\ncat ~/apps/x/lib/data\n", "/apps/x/lib/data": "through a link\n", "/apps/x/.env": secret,
			"/.local/share/keyrings/login": secret, "/elsewhere/script": "#!/bin/sh\necho by its path\n", "/elsewhere/notes": secret,
			"/private/bin/planted": "#!/bin/sh\n# " + secret,
		} {
			l.Write(l.Home+path, content)
		}
		l.Sh(0, "mkdir -p ~/.local/bin bin; ln -s ~/apps/x/bin/linked ~/.local/bin; ln -s ~/private/bin/planted bin; ln -s .nvm/versions/node/v22 ~/current")
		l.Env = append(l.Env, strings.ReplaceAll(l.Env[0]+":~/current/bin:~/.cargo/bin:~/.local/bin:~:"+l.Dir+"/bin", "~", l.Home))
		has(t, l.Run("", "tool; rustup; linked\n"+refuses("grep -r sk-live ~", "touch ~"+node+"/lib/data")), "from nvm\nfrom rustup\nthrough a link\n")
		has(t, l.Sh(0, "exeat run -- ~/elsewhere/script"), "by its path")
	})
}

func TestTheKernelsOtherDoors(t *testing.T) {
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		var tries string
		for _, name := range []string{l.Base + "/agent.sock", "@exeat-lab"} {
			listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", name)
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
			tries += " 'unix " + name + "'"
		}
		has(t, l.Sh(0, "probe"+tries), "agent.sock: ok", "@exeat-lab: ok")
		out := l.Sh(0, `exec 7<.; exeat run -- sh -c "$1"`, fmt.Sprintf("probe %s 'family %d' keyring io_uring ptrace; cat /proc/self/status /proc/keys; ls /proc/self/fd; ls -d /proc/[0-9]*", tries, unix.AF_VSOCK))
		lacks(t, out, ": ok", "\n7\n")
		has(t, out, "address family not supported", "keyring: function not implemented", "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "/proc/1\n")
	})
}

func TestTheEnvironmentIsFresh(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Env = append(l.Env, "LANG=de_DE.UTF-8", "AWS_SECRET_ACCESS_KEY=1", "SSH_AUTH_SOCK=1", "ONE=1", "NPM_A=2", "NPM_PROXY=3", "HTTPS_PROXY=http://127.0.0.1:9")
	out := l.Run("--id job --env ONE --env 'NPM_*' --env SET=a=b --env UNSET --allow api.test", "env; curl -sS https://api.test/")
	has(t, out, "LANG=de_DE.UTF-8\n", "TERM=xterm\n", "HOME="+l.Home+"\n", "ONE=1\n", "NPM_A=2\n", "SET=a=b\n", "EXEAT_TASK=job\n", "hello from")
	lacks(t, out, "AWS_SECRET", "SSH_AUTH", "_PROXY", "UNSET", "EXEAT_PUBLIC_NET")
	// The system's own store trusts the gateway too.
	has(t, l.Run("--allow api.test", "env -i curl -sS https://api.test/"), "hello from")
}

func TestStreamsAndStatus(t *testing.T) {
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		l.Sh(0, `echo in | exeat run -- sh -c 'cat /dev/stdin; echo err >/dev/stderr' 2>../err | cat >../out`)
		same(t, "streams", []string{l.Read("../out"), l.Read("../err")}, "in\n", "err\n")
		l.Write("data", "not a program")
		l.Sh(7, "exeat run sh -c 'sleep 1000 & exit 7'")
		l.Sh(128+9, "exeat run -- sh -c 'kill -9 $$'")
		has(t, l.Sh(127, "exeat run -- no-such-program"), "no-such-program: command not found")
		has(t, l.Sh(126, "exeat run -- ./data"), "permission denied")
		has(t, l.Sh(125, "exeat run --no-such-flag -- true"), "unknown flag")
		has(t, l.Sh(128+15, "exeat run --ttl 100ms -- sleep 1000"), "its time was up")
		has(t, l.Sh(0, "exeat run -- yes | head -1"), "y\n")
		l.Sh(0, "install -m 700 $(command -v exeat) ../private; ../private run -- true")
		l.Run("", "for signal in TERM INT QUIT SEGV KILL STOP; do kill -$signal 1 || true; done; (sleep 0 &); sleep 0.2; ! grep -l 'State:.Z' /proc/[0-9]*/status")
	})
}

func TestSignalsArePassedOn(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	for _, sig := range []syscall.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1} {
		p := startPaused(t, l, "", fmt.Sprintf("trap 'exit 42' %d", sig)+pause+"true")
		if _ = p.Process.Signal(sig); p.Finish() != 42 {
			t.Errorf("after %v: status %d", sig, p.Finish())
		}
	}
}

func TestATaskThatEndsTakesItsCommandAlong(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	parent := startPaused(t, l, "--id parent", "true"+pause+"true")
	child := startPaused(t, l, "--parent parent --allow api.test", "trap '' TERM; curl -sS https://api.test/before"+pause+"curl -sS https://api.test/after; sleep 1000")
	same(t, "before", l.Seen().Requests, "GET api.test/before")
	_ = parent.Process.Kill()
	lab.Await(t, "the child to end", func() bool { return l.Sh(0, "exeat task list --json") == "[]\n" })
	if out := resume(l, child); child.Finish() != 128+9 || !strings.Contains(out, "its parent ended") {
		t.Errorf("status %d after:\n%s", child.Finish(), out)
	}
	nothingSeen(t, l)
	has(t, l.Sh(125, "exeat run --parent parent -- true"), "no such task")
}
