package sandboxenv

import (
	"path/filepath"
	"slices"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// KnownHostsFile is the file of an export directory that has the gateway's SSH host key.
const KnownHostsFile = "known_hosts"

// connectFile is the name of connectScript among a policy's files.
const connectFile = "exeat-ssh-connect"

// connectVariable has the path of connectFile.
const connectVariable = "EXEAT_SSH_CONNECT"

// proxyConfig is the ssh_config for a home. The home may outlast the task, or be the user's own, so the file has no
// path of the task's and does nothing without the task's variables.
const proxyConfig = `Match exec "printenv ` + connectVariable + `"
	ProxyCommand bash "$` + connectVariable + `" %h %p
Match all
`

// connectScript is ssh's ProxyCommand for a sandbox that reaches the gateway as a proxy. OpenSSH cannot send a CONNECT,
// and few images have a program that sends one with a token.
const connectScript = `# Connects stdin and stdout to the host $1 and the port $2, through the gateway in HTTPS_PROXY.
address=${HTTPS_PROXY##*@} token=${HTTPS_PROXY%@*} target=$1
address=${address%/}
host=${address%:*}
case $target in *:*) target=[$target] ;; esac
exec 3<>"/dev/tcp/${host//[][]/}/${address##*:}" || exit
printf 'CONNECT %s:%s HTTP/1.1\r\nHost: %s:%s\r\nProxy-Authorization: Bearer %s\r\n\r\n' \
	"$target" "$2" "$target" "$2" "${token##*:}" >&3
read -r _ status _ <&3
while read -r line <&3 && [ "$line" != $'\r' ]; do :; done
if [ "$status" != 200 ]; then
	read -r -t 1 line <&3
	echo "exeat: $line" >&2
	exit 1
fi
cat <&3 &
cat >&3
kill $! 2>/dev/null
`

// KnownHostsInHome returns the file that makes the home's ssh trust the gateway. OpenSSH reads it by default and never
// writes it, so the user's own known_hosts stays as it is.
func (t Trust) KnownHostsInHome() rules.SetupFile {
	return rules.SetupFile{Path: ".ssh/known_hosts2", InHome: true, Content: string(t.KnownHosts), PerTask: true}
}

// An SSHSetup describes a sandbox whose policy has a service of protocol ssh.
type SSHSetup struct {
	Trust Trust
	// TrustDir and FilesDir are where the sandbox finds the trust files and the policy's files.
	TrustDir, FilesDir string
	// UsesProxy says that the sandbox's traffic is not redirected.
	UsesProxy bool
}

// AddTo adds what makes ssh and git trust and find the gateway. What the policy sets itself stays.
func (s SSHSetup) AddTo(setup *rules.Setup) {
	knownHosts := filepath.Join(s.TrustDir, KnownHostsFile)
	command := "ssh -o " + safetext.Quote(`GlobalKnownHostsFile="`+knownHosts+`"`)
	files := []rules.SetupFile{s.Trust.KnownHostsInHome()}
	if s.UsesProxy {
		script := filepath.Join(s.FilesDir, connectFile)
		setup.Env[connectVariable] = script
		option := "ProxyCommand=bash " + safetext.Quote(script) + " %h %p"
		command += " -o " + safetext.Quote(option)
		files = append(files,
			rules.SetupFile{Path: connectFile, Content: connectScript},
			rules.SetupFile{Path: ".ssh/config", InHome: true, Content: proxyConfig, PerTask: true},
		)
	}
	for _, file := range files {
		isSame := func(other rules.SetupFile) bool { return other.Path == file.Path && other.InHome == file.InHome }
		if !slices.ContainsFunc(setup.Files, isSame) {
			setup.Files = append(setup.Files, file)
		}
	}
	// The second variable is go-git's.
	for name, value := range map[string]string{"GIT_SSH_COMMAND": command, "SSH_KNOWN_HOSTS": knownHosts} {
		if _, isSet := setup.Env[name]; !isSet {
			setup.Env[name] = value
		}
	}
}
