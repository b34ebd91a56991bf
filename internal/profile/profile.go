// Package profile gives a command in a sandbox the user's own set-up: the files that are copied in at each start,
// the settings that it needs inside, and the history and caches that last between its runs.
//
// A [Profile] is the parsed YAML file. A Session applies one to a run. Nothing is ever written to the user's home,
// and nothing that a sandbox wrote decides what is copied, mounted or allowed.
package profile

import (
	"embed"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/profile/tree"
)

// None is the name that asks for no profile.
const None = "none"

//go:embed profiles/*.yaml
var builtIn embed.FS

// A Profile says what a command gets in its home. Its paths are relative to the home.
type Profile struct {
	// Name is that of a built-in profile, or the path of its file.
	Name string
	// Command is the program after whose name Args are inserted.
	Command string
	Args    []string
	// HeadlessArgs are flags with which the command asks the user nothing.
	HeadlessArgs []string
	Presets      []string
	Env          map[string]string
	// Quiet has URLs whose refusal is recorded, but not brought to the user's attention.
	Quiet []string
	// MCPCallback is the path at which the command waits for the browser after a login to an MCP server.
	MCPCallback string
	// Locations has the longest path first.
	Locations []Location
	Copy      []string
	// Keep has directories, which end in a slash, and files.
	Keep     []string
	Settings []Settings
}

// A Location says that the host has Path at Suffix below the value of Variable, if that is set.
type Location struct{ Path, Variable, Suffix string }

// Settings says how the sandbox's version of one settings file is made.
type Settings struct {
	Path   string
	Format tree.Format
	// ListBy, if set, says that the file is a JSON list of objects, and is the key that has the name of each.
	ListBy string
	// Only has the keys that are taken from the user's file.
	Only []tree.Path
	// Omit and Secrets are left out of those. The user is told of the second.
	Omit, Secrets []tree.Path
	// Variables move to the gateway's environment, where presets look for keys.
	Variables []tree.Path
	// MCPServers has objects of servers by name, and DisabledMCPServers has lists of names.
	MCPServers, DisabledMCPServers []tree.Path
	// Keep has the keys whose changes inside last until the project's next run.
	Keep []tree.Path
	// Needs has, for keys at the top of the user's file, the values without which those have no effect.
	Needs tree.Tree
	// OmitValues are left out where a key has that very value.
	OmitValues tree.Tree
	// Defaults go under the user's values, as do HeadlessDefaults if the command cannot ask. Set goes over them.
	Defaults, HeadlessDefaults, Set tree.Tree
}

// Names lists the built-in profiles. Each is named after its command.
func Names() []string { return []string{"claude", "codex", "gemini"} }

// IsFile reports whether a value of --profile names a file.
func IsFile(name string) bool { return strings.ContainsAny(name, "./") }

// BuiltIn returns the built-in profile of that name.
func BuiltIn(name string) (*Profile, error) {
	if !slices.Contains(Names(), name) {
		const format = "there is no profile %q; use %s or %s, or give a file's path, as in ./profile.yaml"
		return nil, fmt.Errorf(format, name, strings.Join(Names(), ", "), None)
	}
	data, err := builtIn.ReadFile("profiles/" + name + ".yaml")
	if err != nil {
		return nil, err
	}
	return Parse(name, data)
}

// cacheDirs lists where package managers and compilers keep their caches. The first serves pip, uv, Poetry,
// Yarn 1, Deno, Composer, Go's builds and most others.
func cacheDirs() []string {
	return strings.Fields(`.cache/ .npm/ .local/share/pnpm/store/ .yarn/berry/ .bun/install/cache/ go/pkg/mod/
		go/pkg/sumdb/ .cargo/registry/ .cargo/git/ .m2/repository/ .m2/wrapper/ .gradle/caches/ .gradle/wrapper/
		.nuget/packages/ .rustup/ .conda/pkgs/ .mamba/pkgs/`)
}
