// Package mirror finds the registries that the user's package managers are configured to use, by running
// those tools. A preset can then allow a company's mirror in the place of the public registry.
package mirror

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// toolTimeout bounds one run of a tool.
const toolTimeout = 20 * time.Second

// Finder returns a function for [rules.Options], which asks each tool once. The
// tools run unconfined, so none is taken from a directory in writable, where a
// sandbox could have put it.
func Finder(writable ...string) func(preset string) (rules.Mirror, error) {
	return CachingFinder("", writable...)
}

// CachingFinder is like [Finder], but keeps the answers of slow tools in cacheDir for later
// processes. The answers decide what a sandbox can reach, so no sandbox may be able to write there.
func CachingFinder(cacheDir string, writable ...string) func(preset string) (rules.Mirror, error) {
	tools := toolRunner{writable: writable, cacheDir: cacheDir}
	answers := map[string]func() (rules.Mirror, error){
		"npm":   sync.OnceValues(refusingTokens(tools.npmAndYarn)),
		"go":    sync.OnceValues(refusingTokens(tools.golang)),
		"conda": sync.OnceValues(refusingTokens(tools.conda)),
		// Apt reads its sources from the sandbox's own /etc, so the preset passes on no URL.
		"apt": sync.OnceValues(tools.apt),
	}
	return func(preset string) (rules.Mirror, error) {
		if answers[preset] == nil {
			return rules.Mirror{}, errors.New("no tool is known for it")
		}
		return answers[preset]()
	}
}

// Remote wraps find so that it refuses a mirror on loopback, where a sandbox would reach only itself.
func Remote(find func(string) (rules.Mirror, error)) func(string) (rules.Mirror, error) {
	return func(preset string) (rules.Mirror, error) {
		found, err := find(preset)
		if len(found.URLs) == 0 {
			return found, err
		}
		u, _ := url.Parse(found.URLs[0])         // It has passed webURLs.
		addr, _ := netip.ParseAddr(u.Hostname()) // A name gives the zero address.
		if addr.IsLoopback() || u.Hostname() == "localhost" {
			err = fmt.Errorf(`they name %s, and a sandbox has a loopback of its own, `+
				`so the host needs a made-up name and "dial: %[1]s"`, u.Host)
		}
		return found, err
	}
}

// A toolRunner runs package managers on the host, and reads their settings from what they print.
type toolRunner struct {
	// writable has the directories that a sandbox can write, from which no program is run.
	writable []string
	cacheDir string // empty for none
}

// golang returns Go's module proxies and checksum database, with the variables that select them.
func (t toolRunner) golang() (rules.Mirror, error) {
	out, err := t.run("go", "env", "-json", "GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY")
	if err != nil {
		return rules.Mirror{}, err
	}
	var env map[string]string
	if err := json.Unmarshal([]byte(out), &env); err != nil {
		// The error is not logged, since it may quote a URL with its password.
		slog.Debug("go env did not print JSON, so no mirror is known")
		return rules.Mirror{}, nil
	}
	entries := strings.FieldsFunc(env["GOPROXY"], func(c rune) bool { return c == ',' || c == '|' })
	var proxies []string
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if strings.Contains(entry, ".") && !strings.Contains(entry, "://") {
			entry = "https://" + entry
		}
		proxies = append(proxies, entry)
	}
	proxies = webURLs(proxies)
	if len(proxies) == 0 {
		return rules.Mirror{}, errors.New("GOPROXY names no proxy")
	}
	found := rules.Mirror{URLs: proxies, Env: env}
	env["GOPROXY"] = strings.Join(proxies, ",")
	if slices.Contains(entries, "direct") {
		env["GOPROXY"] += ",direct"
	}
	// The setting is NAME, NAME+KEY, or that and a URL.
	if database := strings.Fields(env["GOSUMDB"]); len(database) > 0 && database[0] != "off" {
		name, _, _ := strings.Cut(database[0], "+")
		address := webURLs(database[1:])
		env["GOSUMDB"] = strings.Join(slices.Concat(database[:1], address), " ")
		databaseURL := "https://" + name
		if len(address) > 0 {
			databaseURL = address[0]
		}
		found.URLs = webURLs(append(found.URLs, databaseURL))
	}
	return found, nil
}

// apt returns the repositories of apt's sources, with those in its lists of mirrors.
func (t toolRunner) apt() (rules.Mirror, error) {
	out, err := t.run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
	addresses := strings.Fields(out)
	for _, address := range addresses {
		if list, ok := strings.CutPrefix(address, "mirror+file:"); ok {
			data, _ := os.ReadFile(path.Clean(list)) // Apt cannot use a list that is unreadable either.
			addresses = append(addresses, strings.Fields(string(data))...)
		}
	}
	return rules.Mirror{URLs: webURLs(addresses)}, err
}

// APTSourceFiles returns the files that name apt's sources. It takes apt from no directory in writable.
func APTSourceFiles(writable ...string) ([]string, error) {
	tools := toolRunner{writable: writable}
	out, err := tools.run("apt-get", "indextargets", "--no-release-info", "--format", "$(SOURCESENTRY)")
	var paths []string
	for entry := range strings.Lines(out) {
		// Each entry ends in a colon and a line number.
		paths = append(paths, entry[:max(0, strings.LastIndex(entry, ":"))])
	}
	return slices.Compact(paths), err
}

// conda returns the channels of conda, mamba or micromamba, whichever answers first, with the variables that
// set their channel alias. An answer that cannot be parsed counts as an empty one.
func (t toolRunner) conda() (rules.Mirror, error) {
	var out, tool string
	var err error
	for _, tool = range []string{"conda", "mamba", "micromamba"} {
		out, err = t.run(tool, "info", "--json")
		if err == nil {
			break
		}
	}
	var info struct{ Channels []string }
	_ = json.Unmarshal([]byte(out), &info)
	for i, channel := range info.Channels {
		// Each ends in its platform, and may start with a token, which stays outside.
		channel = strings.TrimRight(channel, "/")
		withoutPlatform := channel[:max(0, strings.LastIndex(channel, "/"))]
		info.Channels[i] = condaToken().ReplaceAllString(withoutPlatform, "$1")
	}
	found := rules.Mirror{URLs: webURLs(info.Channels)}
	// A channel that is given by name is looked for below the alias. Only conda prints that with its info.
	if tool != "conda" {
		out, _ = t.run(tool, "config", "list", "channel_alias", "--json") // Without it, no alias is set.
	}
	var config struct {
		Alias string `json:"channel_alias"`
	}
	_ = json.Unmarshal([]byte(out), &config)
	for _, alias := range webURLs([]string{condaToken().ReplaceAllString(config.Alias, "$1")}) {
		found.Env = map[string]string{"CONDA_CHANNEL_ALIAS": alias, "MAMBA_CHANNEL_ALIAS": alias}
	}
	return found, err
}

// condaToken matches the start of a channel's URL up to the end of a token in its path.
var condaToken = lazy.Regexp(`^(\w+://[^/]+)/t/[^/]+`)

// webURLs returns the addresses that are HTTP or HTTPS URLs, once each and without users and passwords.
func webURLs(addresses []string) (kept []string) {
	for _, address := range addresses {
		u, err := url.Parse(strings.TrimRight(address, "/"))
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") {
			continue
		}
		u.User = nil
		if !slices.Contains(kept, u.String()) {
			kept = append(kept, u.String())
		}
	}
	return kept
}

// safeDirs lists the directories on PATH that no sandbox can write.
func (t toolRunner) safeDirs() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), t.mayBeWritten)
}

// lookPath returns the first tool of that name in dirs which no sandbox can write, or "".
func (t toolRunner) lookPath(dirs []string, tool string) string {
	for _, dir := range dirs {
		if program, err := exec.LookPath(filepath.Join(dir, tool)); err == nil && !t.mayBeWritten(program) {
			return program
		}
	}
	return ""
}

// run runs a tool and returns its output. It runs in an empty directory, so that no project's settings count.
func (t toolRunner) run(tool string, args ...string) (string, error) {
	empty, err := os.MkdirTemp("", "exeat-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(empty)
	// Without this, npm would look for a project in the directories above.
	if err := os.WriteFile(filepath.Join(empty, "package.json"), []byte("{}"), 0o600); err != nil {
		slog.Debug("cannot write an empty package.json", "error", err)
	}
	return t.runIn(empty, tool, args...)
}

// runIn runs a tool in a directory, and returns its output.
func (t toolRunner) runIn(dir, tool string, args ...string) (string, error) {
	dirs := t.safeDirs()
	program := t.lookPath(dirs, tool)
	if program == "" {
		return "", fmt.Errorf("%s is not on PATH, outside the sandbox's writable directories", tool)
	}
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	cmd.WaitDelay = time.Second
	searchPath := strings.Join(dirs, string(filepath.ListSeparator))
	cmd.Env = append(UserEnviron(), "PWD="+dir, "PATH="+searchPath)
	// No tool is to download or run another version of itself.
	cmd.Env = append(cmd.Env, "GOTOOLCHAIN=local", "GOWORK=off", "YARN_IGNORE_PATH=1", "COREPACK_ENABLE_NETWORK=0")
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s failed: %w", tool, args[0], err)
	}
	return string(out), nil
}

// UserEnviron returns this process's variables, without those in which a package manager that runs a
// project's script passes on the project's settings.
func UserEnviron() []string {
	if os.Getenv("npm_execpath") == "" {
		return os.Environ()
	}
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "npm_config_") || strings.HasPrefix(variable, "pnpm_config_")
	})
}

// mayBeWritten reports whether path, or any directory on the way to it, lies where a sandbox can write. It
// resolves symbolic links, and a path that cannot be resolved matches nothing.
func (t toolRunner) mayBeWritten(path string) bool {
	if !filepath.IsAbs(path) {
		return true
	}
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		resolved, _ := filepath.EvalSymlinks(path)
		for _, dir := range t.writable {
			dir, _ = filepath.Abs(dir)
			dir, _ = filepath.EvalSymlinks(dir)
			if dir != "" && dir != "/" && strings.HasPrefix(resolved+"/", dir+"/") {
				return true
			}
		}
	}
	return false
}
