package mirror

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/exeat/exeat/internal/statefile"
	"github.com/exeat/exeat/rules"
)

// This file asks npm for its registry. Node takes over 100 ms to start npm, which is longer than all the rest
// of a sandbox's start. So the answer is cached, and used again while nothing that it depends on has changed.

const (
	npmCacheFile = "npm-registry.json"
	// npmCacheTime bounds how long a change goes unnoticed that is in none of the known inputs.
	npmCacheTime = 24 * time.Hour
)

// An npmAnswer is what npm or Yarn printed, in the form in which it is cached.
type npmAnswer struct {
	URLs []string `json:"urls"`
	// Files are the user's and the global configuration, which need not exist.
	Files []string `json:"files"`
	// Inputs is the digest of what the answer depends on, as that was before npm was asked.
	Inputs string    `json:"inputs"`
	Asked  time.Time `json:"asked"`
}

// npm returns npm's registry, from the cache if that is still valid.
func (t toolRunner) npm() (rules.Mirror, error) {
	installed, isPlain := t.findNPM()
	if t.cacheDir == "" || !isPlain {
		answer, err := t.askNPM("registry")
		return rules.Mirror{URLs: answer.URLs}, err
	}
	path := filepath.Join(t.cacheDir, npmCacheFile)
	cached := loadNPMAnswer(path)
	if len(cached.Files) == 0 {
		cached.Files = installed.usualFiles()
	}
	inputs := installed.digestInputs(cached.Files)
	if cached.isCurrent(inputs) {
		return rules.Mirror{URLs: cached.URLs}, nil
	}

	answer, err := t.askNPM("registry", "userconfig", "globalconfig")
	if err != nil {
		return rules.Mirror{}, err
	}
	// If npm has read other files than were expected, the next run knows which.
	if slices.Equal(answer.Files, cached.Files) {
		answer.Inputs = inputs
	}
	const configFiles = 2
	if len(answer.URLs) > 0 && len(answer.Files) == configFiles {
		answer.store(path)
	}
	return rules.Mirror{URLs: answer.URLs}, nil
}

// askNPM runs npm config get for the keys. If there are several, npm prints each as key=value.
func (t toolRunner) askNPM(keys ...string) (npmAnswer, error) {
	answer := npmAnswer{Asked: time.Now()}
	args := slices.Concat([]string{"config", "get"}, keys, []string{"--no-update-notifier", "--logs-max=0"})
	out, err := t.run("npm", args...)
	var addresses []string
	for line := range strings.Lines(out) {
		key, path, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		if key != "userconfig" && key != "globalconfig" {
			addresses = append(addresses, strings.Fields(strings.TrimPrefix(line, "registry="))...)
		} else if filepath.IsAbs(path) && !strings.Contains(path, "***") { // npm masks what looks like a token
			answer.Files = append(answer.Files, path)
		}
	}
	answer.URLs = webURLs(addresses)
	return answer, err
}

// loadNPMAnswer returns the zero answer unless path has one that only this user can have written.
func loadNPMAnswer(path string) npmAnswer {
	file, err := os.Open(path)
	if err != nil {
		return npmAnswer{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return npmAnswer{}
	}
	if owner, _ := statefile.Owner(info); owner != os.Geteuid() || info.Mode()&0o022 != 0 {
		return npmAnswer{}
	}
	var answer npmAnswer
	if err := json.NewDecoder(file).Decode(&answer); err != nil {
		return npmAnswer{}
	}
	return answer
}

// isCurrent reports whether the answer was given for these inputs, and recently.
func (n npmAnswer) isCurrent(inputs string) bool {
	age := time.Since(n.Asked)
	return inputs == n.Inputs && age >= 0 && age < npmCacheTime
}

// store writes the answer to the cache.
func (n npmAnswer) store(path string) {
	if err := n.write(path); err != nil {
		slog.Debug("cannot cache a tool's registry, so the next run asks again", "error", err)
	}
}

func (n npmAnswer) write(path string) error {
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// The new file would get the mode of the old one. If the old one cannot go, the write fails too.
	_ = os.Remove(path)
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// An npmInstallation has the paths, without symbolic links, of npm's directory and of Node.
type npmInstallation struct{ dir, node string }

// findNPM returns npm's installation. It reports false unless the npm on PATH is npm's own script, since a
// version manager's shim chooses among several installations by settings that only it knows.
func (t toolRunner) findNPM() (npmInstallation, bool) {
	dirs := t.safeDirs()
	script, err := filepath.EvalSymlinks(t.lookPath(dirs, "npm"))
	dir, isNPM := strings.CutSuffix(script, "/bin/npm-cli.js")
	if err != nil || !isNPM {
		return npmInstallation{}, false
	}
	for _, pathDir := range dirs {
		if program, err := exec.LookPath(filepath.Join(pathDir, "node")); err == nil {
			node, err := filepath.EvalSymlinks(program)
			return npmInstallation{dir, node}, err == nil && strings.HasPrefix(filepath.Base(node), "node")
		}
	}
	return npmInstallation{}, false
}

// NPMGlobalFile returns the file in which npm keeps its global settings unless one of them moves it, or "".
func NPMGlobalFile(writable ...string) string {
	installed, isPlain := toolRunner{writable: writable}.findNPM()
	if !isPlain {
		return ""
	}
	return installed.usualFiles()[1]
}

// usualFiles returns the configuration files that npm reads unless a setting moves them.
func (n npmInstallation) usualFiles() []string {
	return []string{filepath.Join(os.Getenv("HOME"), ".npmrc"), filepath.Join(n.node, "../../etc/npmrc")}
}

// digestInputs digests the versions of npm and Node, the files, and each variable that npm may read.
func (n npmInstallation) digestInputs(files []string) string {
	return digestInputs(n.node, slices.Concat([]string{n.dir + "/package.json", n.dir + "/npmrc"}, files), isReadByNPM)
}

// digestInputs digests the version of a program, the files, and the variables that either may read.
func digestInputs(program string, files []string, isRead func(variable string) bool) string {
	hash := sha256.New()
	if info, err := os.Stat(program); err == nil {
		fmt.Fprintf(hash, "%q %d %d\n", program, info.Size(), info.ModTime().UnixNano())
	}
	var settings strings.Builder
	for _, path := range files {
		data, err := os.ReadFile(path)
		fmt.Fprintf(&settings, "%q %t %d\n%s", path, err == nil, len(data), data)
	}
	variables := slices.Sorted(slices.Values(UserEnviron()))
	for _, variable := range variables {
		if name, _, _ := strings.Cut(variable, "="); isRead(name) {
			fmt.Fprintf(&settings, "%q\n", variable)
		}
	}
	_, _ = io.WriteString(hash, settings.String())
	// A setting can refer to any variable.
	for _, variable := range variables {
		if name, _, _ := strings.Cut(variable, "="); strings.Contains(settings.String(), "${"+name) {
			fmt.Fprintf(hash, "%q\n", variable)
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func isReadByNPM(variable string) bool {
	return strings.HasPrefix(strings.ToLower(variable), "npm_config_") ||
		slices.Contains([]string{"HOME", "PREFIX", "DESTDIR", "NODE_OPTIONS", "npm_execpath"}, variable)
}
