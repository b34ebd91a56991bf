package signing

import (
	"path/filepath"
	"strconv"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/rules"
)

// These are below the directory of a policy's files.
const (
	keyFile     = "signing/key.pub"
	signersFile = "signing/allowed_signers"
)

// AddTo adds to a setup what git needs to sign with key and to verify. The sandbox finds the socket in dir. The
// settings are variables, since those override a repository's own choice of a format, a key or a program.
func AddTo(setup *rules.Setup, key ssh.PublicKey, dir string) {
	line := string(ssh.MarshalAuthorizedKey(key))
	setup.Files = append(setup.Files,
		rules.SetupFile{Path: keyFile, Content: line},
		rules.SetupFile{Path: signersFile, Content: `* namespaces="git" ` + line},
	)
	files := sandboxenv.FilesIn(dir)
	count, _ := strconv.Atoi(setup.Env["GIT_CONFIG_COUNT"]) // Without the variable there are no settings yet.
	for _, setting := range []struct{ key, value string }{
		{"gpg.format", "ssh"},
		{"gpg.ssh.program", "ssh-keygen"},
		{"gpg.ssh.allowedSignersFile", filepath.Join(files, signersFile)},
		{"user.signingKey", filepath.Join(files, keyFile)},
	} {
		setup.Env["GIT_CONFIG_KEY_"+strconv.Itoa(count)] = setting.key
		setup.Env["GIT_CONFIG_VALUE_"+strconv.Itoa(count)] = setting.value
		count++
	}
	setup.Env["GIT_CONFIG_COUNT"] = strconv.Itoa(count)
	setup.Env["SSH_AUTH_SOCK"] = filepath.Join(dir, sandboxenv.SigningSocket)
}
