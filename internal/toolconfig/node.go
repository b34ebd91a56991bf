package toolconfig

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/inifile"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/projectfile"
)

// This file joins the settings of npm, pnpm, Yarn and Bun, and writes each tool's file. The tools read different
// parts of ~/.npmrc, and Yarn 4 reads none of it. So every tool gets all scopes, and npm's ignore-scripts.

// A nodeTool is what one tool's own settings say.
type nodeTool struct {
	settings table
	// registry is its default registry, or empty. isFromEnv says that a variable names it, which beats a project's.
	registry  string
	isFromEnv bool
}

// A nodeReading collects the settings of all the tools.
type nodeReading struct {
	*reading
	npm, pnpm, yarn1, yarn4, bun nodeTool
	// scopes maps each scope, without its @, to its registry.
	scopes map[string]string
	// oldPNPM are the settings of pnpm before version 11.
	oldPNPM table
	// store is the directory of pnpm's store, if a setting names it.
	store string
}

func (r *reading) node() {
	n := &nodeReading{reading: r, scopes: map[string]string{}}
	n.readNPM()
	n.readPNPM()
	n.readYarn1()
	n.readYarn4()
	n.readBun()
	if answer := r.addToolsAnswer(); len(answer) > 0 {
		n.addRegistriesOfLogins()
		n.setDefaultRegistries(answer[0])
	}
	n.shareSettings()
	r.writeFile("~/.npmrc", n.npm.settings, encodeNPM)
	r.writeFile("~/.yarnrc", n.yarn1.settings, encodeYarn1)
	r.writeFile("~/.yarnrc.yml", n.yarn4.settings, encodeYAML)
	r.writeFile("~/.config/pnpm/config.yaml", n.pnpm.settings, encodeYAML)
	r.writeFile("~/.config/pnpm/rc", n.oldPNPM, encodeNPM)
	r.writeFile("~/.bunfig.toml", n.bun.settings, encodeTOML)
}

// addScope notes a scope's registry, unless an earlier tool has one for it. It returns the registry's URL.
func (n *nodeReading) addScope(place, scope, written string) string {
	address := n.addRegistry(place, written)
	scope = strings.TrimPrefix(scope, "@")
	n.scopes[scope] = cmp.Or(n.scopes[scope], address)
	return address
}

// setRegistry notes a tool's default registry, unless that is empty or a setting of higher rank has named one.
func (n *nodeReading) setRegistry(tool *nodeTool, place, written string) {
	if written != "" && tool.registry == "" {
		tool.registry = n.addRegistry(place, written)
		tool.isFromEnv = place == environment
	}
}

// addRegistriesOfLogins adds the registries that only a login names, as when the project names a scope's registry.
// A login for the whole of a code host would open its API, so the address must show that it is for npm.
func (n *nodeReading) addRegistriesOfLogins() {
	for _, l := range n.logins {
		isNamed := func(address string) bool { return withoutScheme(address) == l.prefix }
		if strings.Contains(l.prefix, "npm") && !slices.ContainsFunc(n.registries, isNamed) {
			n.registries = append(n.registries, "https://"+l.prefix)
		}
	}
}

// setDefaultRegistries makes each tool use the registry that it uses outside. The preset's variables give all of
// them npm's, and beat a project's settings. So they give way to files if the project or a tool has its own.
func (n *nodeReading) setDefaultRegistries(npms string) {
	hasOwn := cmp.Or(n.pnpm.registry, n.yarn1.registry, n.yarn4.registry, n.bun.registry) != ""
	if !hasOwn && !projectNamesRegistry() {
		return
	}
	for variable, tool := range map[string]nodeTool{
		"npm_config_registry":      n.npm,
		"pnpm_config_registry":     n.pnpm,
		"YARN_REGISTRY":            n.yarn1,
		"YARN_NPM_REGISTRY_SERVER": n.yarn4,
	} {
		n.settings.Env[variable] = ""
		if tool.isFromEnv {
			n.settings.Env[variable] = tool.registry
		}
	}
	// Yarn 1 prefers the one in ~/.npmrc to its own.
	if n.npm.registry != "" || n.yarn1.registry == "" {
		n.npm.settings["registry"] = npms + "/"
	}
	n.yarn4.settings["npmRegistryServer"] = cmp.Or(n.yarn4.registry, npms)
	if n.yarn1.registry != "" {
		n.yarn1.settings["registry"] = n.yarn1.registry
	}
	if n.pnpm.registry != "" {
		n.settings.Files["~/.config/pnpm/auth.ini"] = "registry=" + n.pnpm.registry + "/\n"
	}
	if n.bun.registry != "" {
		install := table{"registry": n.bun.registry + "/"}
		maps.Copy(install, takeTable(n.bun.settings, "install"))
		n.bun.settings["install"] = install
	}
}

// projectNamesRegistry reports whether the project sets a default registry. That only decides which settings
// win inside the sandbox. It allows nothing, so it does not matter who wrote the files.
func projectNamesRegistry() bool {
	isRegistry := func(e inifile.Entry) bool { return e.Key == "registry" || e.Key == "npmRegistryServer" }
	return slices.ContainsFunc(slices.Concat(
		inifile.NPM(projectfile.Text(".", ".npmrc")),
		inifile.NPM(projectfile.Text(".", "bunfig.toml")),
		inifile.Yarn(projectfile.Text(".", ".yarnrc")),
		inifile.Yarn(projectfile.Text(".", ".yarnrc.yml")),
		inifile.Yarn(projectfile.Text(".", "pnpm-workspace.yaml")),
	), isRegistry)
}

// shareSettings gives each tool what it would not find in the files of the others.
func (n *nodeReading) shareSettings() {
	yarnScopes := table{}
	for scope, address := range n.scopes {
		n.npm.settings["@"+scope+":registry"] = address + "/"
		yarnScopes[scope] = table{"npmRegistryServer": address}
	}
	if len(yarnScopes) > 0 {
		n.yarn4.settings["npmScopes"] = yarnScopes
	}
	if n.npm.settings["ignore-scripts"] == "true" {
		setDefault(n.pnpm.settings, "ignoreScripts", true)
		setDefault(n.yarn1.settings, "ignore-scripts", "true")
		setDefault(n.yarn4.settings, "enableScripts", false)
	}
	n.yarn1.settings["disable-self-update-check"] = "true"
	// pnpm refuses a node_modules that was filled from a store at another path. It would choose another here,
	// since the sandbox's home is not on the project's file system.
	store := n.storeDir()
	n.pnpm.settings["storeDir"] = store
	n.oldPNPM["store-dir"] = store
}

// recordedStore matches the store in node_modules/.modules.yaml, without the version at its end.
var recordedStore = lazy.Regexp(`(?m)^\s*"?storeDir"?: "?(/[^"\r\n]*)/v\d+"?,?\r?$`)

// storeDir returns the path that pnpm's store has outside: the one that the project was installed from, or else
// the one in the user's settings. Only the path is the same, so it does not matter who wrote the project. It
// returns the usual path in the place of one that the sandbox could not make.
func (n *nodeReading) storeDir() string {
	var paths []string
	if match := recordedStore().FindStringSubmatch(projectfile.Text(".", "node_modules/.modules.yaml")); match != nil {
		paths = append(paths, match[1])
	}
	paths = append(paths, n.absolute(n.store), n.env["PNPM_HOME"]+"/store", n.env["XDG_DATA_HOME"]+"/pnpm/store")
	for _, path := range paths {
		for _, dir := range append([]string{n.home}, n.finder.Writable...) {
			if dir, err := filepath.Abs(dir); err == nil && strings.HasPrefix(path, dir+"/") {
				return filepath.Clean(path)
			}
		}
	}
	return n.absolute("~/.local/share/pnpm/store")
}

// encodeNPM writes an npmrc. Its values are text or lists of text.
func encodeNPM(settings table) ([]byte, error) {
	var data []byte
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		values, isList := settings[key].([]string)
		if !isList {
			values = []string{fmt.Sprint(settings[key])}
		}
		for _, value := range values {
			if strings.ContainsAny(value, ";#\"'\\\r\n") {
				value = strconv.Quote(value)
			}
			data = fmt.Appendf(data, "%s=%s\n", key, value)
		}
	}
	return data, nil
}

// encodeYarn1 writes a .yarnrc.
func encodeYarn1(settings table) ([]byte, error) {
	var data []byte
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value := fmt.Sprint(settings[key])
		if value != "true" && value != "false" && strings.Trim(value, "0123456789") != "" {
			value = strconv.Quote(value)
		}
		data = fmt.Appendf(data, "%q %s\n", key, cmp.Or(value, `""`))
	}
	return data, nil
}
