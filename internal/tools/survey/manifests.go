package survey

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/inifile"
	"github.com/exeat/exeat/internal/lazy"
)

// This file finds the URLs of registries in a project's files. A file that cannot be parsed has none.

// A manifestKind is a kind of file that may name registries.
type manifestKind struct {
	files []string
	// urls returns the URLs that the file has for registries or their indexes.
	urls func(text string) []string
	// indexNames are the last segments of an index whose files are beside it.
	indexNames []string
}

var (
	pythonIndexNames = []string{"simple", "+simple"}

	// tarball matches the part of a URL before a package's name, in the layouts of npm's registry and GitHub's.
	tarball = lazy.Regexp(`(https?://[^\s"',]+?)/(?:download/@[\w.-]+/[\w.-]+/\d|` +
		`(?:@[\w.-]+(?:/|%2[fF]))?[\w.-]+/-/(?:@[\w.-]+/)?[\w.+-]+\.tgz)`)
	pipOption   = lazy.Regexp(`(?m)^[ \t]*(?:-i|--(?:extra-)?index-url)[ \t=]*["']?([^\s"']+)`)
	pythonLock  = lazy.Regexp(`(?:source = \{ registry|type = "legacy"\s+url) = "([^"\s]+)"`)
	sparseIndex = lazy.Regexp(`(?m)^[^#\n]*["']sparse\+([^\s"']+)`)
)

// manifestKinds has the settings first, so that a registry is credited to the file that chooses it.
var manifestKinds = []manifestKind{
	{files: []string{".npmrc"}, urls: iniURLs(inifile.NPM)},
	{files: []string{".yarnrc"}, urls: iniURLs(inifile.Yarn)},
	{
		files: []string{".yarnrc.yml"},
		urls:  valuesAt(yaml.Unmarshal, "npmRegistryServer", "npmScopes.*.npmRegistryServer"),
	},
	{files: []string{"pnpm-workspace.yaml"}, urls: valuesAt(yaml.Unmarshal, "registry", "registries.*")},
	{
		files: []string{"bunfig.toml"},
		urls: valuesAt(toml.Unmarshal,
			"install.registry", "install.registry.url", "install.scopes.*", "install.scopes.*.url"),
	},
	{
		files: []string{"pyproject.toml", "uv.toml", "Pipfile"},
		urls: valuesAt(toml.Unmarshal, "tool.*.index.url", "tool.*.source.url", "tool.uv.index-url",
			"tool.uv.extra-index-url", "index.url", "index-url", "extra-index-url", "source.url"),
		indexNames: pythonIndexNames,
	},
	{
		files:      []string{"*requirements*.txt", "*requirements*.in"},
		urls:       matches(pipOption),
		indexNames: pythonIndexNames,
	},
	{files: []string{"config.toml", "config", "Cargo.lock"}, urls: matches(sparseIndex), indexNames: []string{"index"}},
	{files: []string{"uv.lock", "poetry.lock"}, urls: matches(pythonLock), indexNames: pythonIndexNames},
	{
		files: []string{"package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock"},
		urls:  matches(tarball),
	},
}

// has reports whether a file is of the kind.
func (k manifestKind) has(name string) bool {
	dir, base := path.Split(name)
	switch {
	case strings.HasPrefix(base, "config") && path.Base(dir) != ".cargo":
		return false
	case path.Base(dir) == "requirements":
		base = "requirements-" + base
	}
	return matchesAny(k.files, base)
}

func iniURLs(parse func(string) []inifile.Entry) func(string) []string {
	return func(text string) (urls []string) {
		for _, e := range parse(text) {
			if e.Key == "registry" || strings.HasSuffix(e.Key, ":registry") {
				urls = append(urls, e.Value)
			}
		}
		return urls
	}
}

// matches returns a function that lists the first group of each match.
func matches(pattern func() *regexp.Regexp) func(string) []string {
	return func(text string) (urls []string) {
		for _, match := range pattern().FindAllStringSubmatch(text, -1) {
			urls = append(urls, match[1])
		}
		return urls
	}
}

// valuesAt returns a function that lists the texts at the paths in a document.
func valuesAt(unmarshal func([]byte, any) error, paths ...string) func(string) []string {
	return func(text string) (urls []string) {
		var document map[string]any
		if err := unmarshal([]byte(text), &document); err != nil {
			return nil
		}
		for _, keys := range paths {
			for _, value := range descend(document, strings.Split(keys, ".")) {
				if address, ok := value.(string); ok {
					urls = append(urls, address)
				}
			}
		}
		return urls
	}
}

// descend returns the values at a path of keys, in which * is any key. It enters each element of a list.
func descend(value any, keys []string) (found []any) {
	if list, isList := value.([]any); isList {
		for _, element := range list {
			found = append(found, descend(element, keys)...)
		}
		return found
	}
	if len(keys) == 0 {
		return []any{value}
	}
	members, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if keys[0] == "*" || keys[0] == key {
			found = append(found, descend(members[key], keys[1:])...)
		}
	}
	return found
}
