package mirror

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/exeat/exeat/rules"
)

// This file asks Yarn 1 for its registry. Yarn has a default of its own, and its lock files name that in each URL.

const yarnCacheFile = "yarn-registry.json"

// npmAndYarn returns npm's registry, and after it that of Yarn 1 if that is installed and has another.
func (t toolRunner) npmAndYarn() (rules.Mirror, error) {
	var yarn []string
	var asking sync.WaitGroup
	asking.Go(func() { yarn = t.yarn() })
	found, err := t.npm()
	asking.Wait()
	if err != nil || len(found.URLs) == 0 || len(yarn) == 0 || slices.Contains(found.URLs, yarn[0]) {
		return found, err
	}
	found.URLs = append(found.URLs, yarn[0])
	// With this Yarn writes the same URLs to a lock file as it does outside.
	found.Env = map[string]string{"YARN_REGISTRY": yarn[0]}
	return found, nil
}

// yarn returns the registry of Yarn 1, from the cache if that is still valid. It returns nothing if there is
// no Yarn, or only a later one, whose lock files name no registry.
func (t toolRunner) yarn() []string {
	program, err := filepath.EvalSymlinks(t.lookPath(t.safeDirs(), "yarn"))
	if err != nil || !filepath.IsAbs(program) {
		return nil
	}
	home := os.Getenv("HOME")
	manifest := filepath.Join(program, "../../package.json")
	files := []string{manifest, home + "/.yarnrc", home + "/.npmrc", "/usr/local/share/.yarnrc"}
	answer := npmAnswer{Asked: time.Now(), Inputs: digestInputs(program, files, isReadByYarn)}
	path := filepath.Join(t.cacheDir, yarnCacheFile)
	if t.cacheDir != "" {
		if cached := loadNPMAnswer(path); cached.isCurrent(answer.Inputs) {
			return cached.URLs
		}
	}
	// Yarn reads settings in every directory above its own, and anyone can write to the temporary directory.
	out, err := t.runIn("/", "yarn", "config", "get", "registry")
	answer.URLs = webURLs(strings.Fields(out))
	exit, hasFailed := errors.AsType[*exec.ExitError](err)
	hasAnswered := err == nil || (hasFailed && exit.Exited())
	if t.cacheDir != "" && hasAnswered {
		answer.store(path)
	}
	return answer.URLs
}

func isReadByYarn(variable string) bool {
	return isReadByNPM(variable) || strings.HasPrefix(strings.ToLower(variable), "yarn_")
}
