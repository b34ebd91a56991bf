// Package sandboxenv gives a sandbox what it needs to trust and find the gateway: a
// directory of files, and variables that point into it.
package sandboxenv

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/rules"
)

// These are the names of the files in an export directory.
const (
	CAFile     = "ca.pem"
	BundleFile = "bundle.pem"
	JavaFile   = "cacerts"
	EnvFile    = "env"
	EnterFile  = "enter"
)

// Trust is the gateway's CA certificate, alone and with the machine's roots.
type Trust struct {
	CA     []byte `json:"ca"`
	Bundle []byte `json:"bundle"`
	// KnownHosts trusts the gateway's SSH host key.
	KnownHosts []byte `json:"known_hosts,omitempty"`
}

// Files returns the content of each trust file, by the file's name.
func (t Trust) Files() map[string][]byte { return t.FilesWith(t.Roots()) }

// FilesWith is [Trust.Files] for a caller that has decoded the roots already.
func (t Trust) FilesWith(roots Roots) map[string][]byte {
	files := map[string][]byte{CAFile: t.CA, BundleFile: t.Bundle, JavaFile: roots.JavaStore(nil)}
	if len(t.KnownHosts) > 0 {
		files[KnownHostsFile] = t.KnownHosts
	}
	return files
}

// FilesIn returns the directory in dir that has a policy's files.
func FilesIn(dir string) string { return filepath.Join(dir, "files") }

// WriteFiles writes a policy's files into dir. A file with a placeholder is for its owner alone. Files for
// the sandbox's home go into the directory home, for the sandbox to mount or copy.
func WriteFiles(dir string, files []rules.SetupFile) error {
	if len(files) == 0 {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// An os.Root stays inside dir, whatever links a sandbox has left in it.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		path := FilesIn("") + "/" + file.Path
		mode := os.FileMode(0o644)
		if file.InHome {
			path = "home/" + file.Path
		}
		// An old file would keep its mode. Usually there is none, and other faults fail the write too.
		_ = root.Remove(path)
		if file.PerTask {
			mode = 0o600
		}
		dirErr := root.MkdirAll(filepath.Dir(path), 0o755)
		writeErr := root.WriteFile(path, []byte(file.Content), mode)
		err = errors.Join(err, dirErr, writeErr)
	}
	return err
}

// bundleVariables are those in which clients look for the path of a bundle of roots.
var bundleVariables = []string{
	"SSL_CERT_FILE",
	"CURL_CA_BUNDLE",
	"GIT_SSL_CAINFO",
	"REQUESTS_CA_BUNDLE",
	"PIP_CERT",
	"AWS_CA_BUNDLE",
	"CARGO_HTTP_CAINFO",
	"npm_config_cafile",
	"CONDA_SSL_VERIFY",
	"MAMBA_SSL_VERIFY",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	"NIX_SSL_CERT_FILE",
	"DENO_CERT",
}

// Variables returns the environment variables that point clients to the trust files in dir.
func Variables(dir string) map[string]string {
	env := map[string]string{"NODE_EXTRA_CA_CERTS": filepath.Join(dir, CAFile)}
	for _, name := range bundleVariables {
		env[name] = filepath.Join(dir, BundleFile)
	}
	return env
}

// enterScript is the content of [EnterFile]. It needs only a POSIX shell. A value may hold spaces and
// quotes, so the env file cannot be sourced.
const enterScript = `#!/bin/sh
# Runs a command with the variables, and the files for its home, that the gateway has put here.
dir=$(dirname "$0")
while IFS= read -r line; do export "$line"; done <"$dir/env" || exit 125
if [ -d "$dir/home" ] && [ -w "${HOME:-}" ]; then cp -Rn "$dir/home/." "$HOME/" 2>/dev/null; fi
exec "$@"
`

// WriteShared is [WriteFiles] and [Write] for a sandbox that the gateway identifies by its network location.
// Everyone can read the files, since the sandbox may be any user, and without a token they are of no use
// elsewhere.
func WriteShared(dir string, trust Trust, env map[string]string, files []rules.SetupFile) (map[string]string, error) {
	files = slices.Clone(files)
	for i := range files {
		files[i].PerTask = false
	}
	if err := WriteFiles(dir, files); err != nil {
		return nil, fmt.Errorf("cannot export: %w; give --export a directory that you can write", err)
	}
	return write(dir, trust, env, 0o644)
}

// Write fills dir, and returns env with the [Variables] for it. The env file is
// for its owner alone if it has anything beside those, such as a task's token.
func Write(dir string, trust Trust, env map[string]string) (map[string]string, error) {
	if len(env) > 0 {
		return write(dir, trust, env, 0o600)
	}
	return write(dir, trust, env, 0o644)
}

func write(dir string, trust Trust, env map[string]string, mode os.FileMode) (map[string]string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	all := map[string]string{}
	maps.Copy(all, env)
	maps.Copy(all, Variables(dir))
	if err := fill(dir, trust, []byte(Lines(all)), mode); err != nil {
		return nil, fmt.Errorf("cannot export: %w; give --export a directory that you can write", err)
	}
	return all, nil
}

// fill writes the trust files, the enter script and the env file, which gets the given mode.
func fill(dir string, trust Trust, env []byte, mode os.FileMode) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := openDir(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := trust.writeInto(root); err != nil {
		return err
	}
	if err := replace(root, EnterFile, []byte(enterScript), 0o755); err != nil {
		return err
	}
	// This comes last, so that whoever waits for it finds the others.
	return replace(root, EnvFile, env, mode)
}

// Lines formats variables as NAME=value, one to a line and sorted by name.
func Lines(env map[string]string) string {
	var out strings.Builder
	for _, name := range slices.Sorted(maps.Keys(env)) {
		out.WriteString(name + "=" + env[name] + "\n")
	}
	return out.String()
}
