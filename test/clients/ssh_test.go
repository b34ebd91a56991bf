//go:build linux && clients

package clients

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// startDaemon runs a script in the origins' namespace as the user lab, and waits until it prints
// ready. Neither sshd nor PostgreSQL will serve as root, or as a user with no name.
func startDaemon(t *testing.T, l *lab.Lab, ready, script string) {
	t.Helper()
	l.Write(l.Base+"/passwd", "lab:x:7:7::"+l.Base+":/bin/sh\n")
	var p *lab.Process
	l.InUpstream(func() error {
		p = l.Start(`cd .. && exec unshare --mount --ipc sh -ec 'mount --bind passwd /etc/passwd; `+
			// With no group tty, sshd can take over a terminal.
			`mount --bind passwd /etc/group; `+
			`exec unshare --map-user=7 --map-group=7 sh -ec "$0"' "$1 || echo daemon failed"`, script)
		return nil
	})
	lab.Await(t, ready, func() bool {
		if strings.Contains(p.Output(), "daemon failed") {
			t.Fatal(p.Output())
		}
		return strings.Contains(p.Output(), ready)
	})
}

// refusesElsewhere checks that a client has just reached host at port. It then runs the client with $host and
// $port set to another port and to another host, and checks that both are refused.
func refusesElsewhere(t *testing.T, l *lab.Lab, host string, port int, client string) {
	t.Helper()
	has(t, strings.Join(l.Seen().Packets, " "), "tcp "+net.JoinHostPort(lab.Origin, strconv.Itoa(port)))
	targets := []string{
		"host=" + host + " port=" + strconv.Itoa(port+1),
		"host=other.test port=" + strconv.Itoa(port),
	}
	for _, target := range targets {
		out := l.Run("--policy policy.yaml", target+"; if "+client+"; then exit 1; fi")
		t.Log(out)
		if seen := l.Seen(); len(seen.Packets) > 0 {
			t.Errorf("with %s the lab saw %v", target, seen)
		}
	}
	var refused string
	for _, r := range l.Records() {
		if r.Verdict == "deny" {
			refused += r.Host + ":" + strconv.Itoa(int(r.Port)) + " " + string(r.Reason) + "\n"
		}
	}
	has(t, refused, ":"+strconv.Itoa(port+1)+" host_not_allowed", "other.test:0 host_not_allowed")
}

func TestSSH(t *testing.T) {
	l := newLab(t, "sshd/bin", "openssh/bin")
	logVersion(t, l, "ssh -V")
	l.Sh(0, `ssh-keygen -qt ed25519 -N '' -f key && ssh-keygen -qt ed25519 -N '' -f ../host && `+
		`echo "* $(cat ../host.pub)" >known`)
	startDaemon(t, l, "listening on 0.0.0.0 port 2222.", `"$(command -v sshd)" -De -f /dev/null -p 2223 `+
		`-p 2222 -h "$PWD/host" -o "AuthorizedKeysFile $PWD/work/key.pub" -o StrictModes=no -o PidFile=none`)
	l.Write("policy.yaml", `{version: 1, services: {shell: {hosts: ["shell.test:2222"], protocol: tcp}}}`)
	const ssh = "ssh -i key -o UserKnownHostsFile=known -o BatchMode=yes -p $port lab@$host "
	out := l.Run("--policy policy.yaml", `host=shell.test port=2222
		`+ssh+`'echo $SSH_CONNECTION'
		head -c 5000000 /dev/urandom >blob
		`+ssh+`cat <blob | cmp - blob`)
	has(t, out, lab.Origin+" 2222\n")
	nothingRefused(t, l)
	refusesElsewhere(t, l, "shell.test", 2222, ssh+"true")
}
