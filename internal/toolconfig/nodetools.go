package toolconfig

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/inifile"
	"github.com/exeat/exeat/internal/lazy"
)

// This file reads the settings that pnpm, Yarn and Bun have beside npm's.

func (n *nodeReading) readPNPM() {
	// A variable beats a project's settings, so it stays a variable.
	fromEnv := nodeTool{settings: table{}}
	variables := n.npmVariables("pnpm_config_")
	delete(variables, "home")
	if store := takeText(variables, "store-dir"); store != "" {
		n.store = store
	}
	n.addNPMSettings(&fromEnv, environment, variables)
	for key, value := range fromEnv.settings {
		n.settings.Env["pnpm_config_"+strings.ReplaceAll(key, "-", "_")], _ = value.(string)
	}
	n.pnpm = nodeTool{settings: table{}, registry: fromEnv.registry, isFromEnv: fromEnv.isFromEnv}

	dir := cmp.Or(n.env["PNPM_CONFIG_HOME"], filepath.Join(n.configDir(), "pnpm"))
	path := filepath.Join(dir, "config.yaml")
	settings := n.yamlFile(path)
	n.store = cmp.Or(n.store, takeText(settings, "storeDir"))
	n.setRegistry(&n.pnpm, n.placeOf(path), takeText(settings, "registry"))
	n.addPNPMRegistries(n.placeOf(path), takeTable(settings, "registries"))
	n.addPNPMLogins(n.placeOf(path), takeTable(settings, "_auth"))
	config := n.filter(n.placeOf(path), settings)

	// The second file is that of pnpm before version 11.
	for _, name := range []string{"auth.ini", "rc"} {
		path := filepath.Join(dir, name)
		n.addNPMSettings(&n.pnpm, n.placeOf(path), tableOf(inifile.NPM(n.text(path))))
	}
	n.oldPNPM = n.pnpm.settings
	n.pnpm.settings = config
}

// addPNPMRegistries reads a table of scopes with their URLs, or of URLs with their scopes.
func (n *nodeReading) addPNPMRegistries(place string, registries table) {
	add := func(scope, address string) {
		if scope == "default" || scope == "@" {
			n.setRegistry(&n.pnpm, place, address)
		} else {
			n.addScope(place, scope, address)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(registries)) {
		if address, isURL := registries[key].(string); isURL {
			add(key, address)
			continue
		}
		scopes, _ := takeTable(registries, key)["scopes"].([]any)
		for _, scope := range scopes {
			if name, ok := scope.(string); ok {
				add(name, key)
			}
		}
	}
}

// addPNPMLogins reads what pnpm login writes: for each URL a token for each scope, where @ stands for any.
func (n *nodeReading) addPNPMLogins(place string, logins table) {
	for _, address := range slices.Sorted(maps.Keys(logins)) {
		scopes := takeTable(logins, address)
		for _, scope := range slices.Sorted(maps.Keys(scopes)) {
			n.addToken(place, address, takeText(takeTable(scopes, scope), "authToken"))
			if scope != "@" {
				n.addScope(place, scope, address)
			}
		}
	}
}

func (n *nodeReading) readYarn1() {
	n.yarn1.settings = table{}
	n.setRegistry(&n.yarn1, environment, n.env["YARN_REGISTRY"])
	if value := n.env["YARN_IGNORE_SCRIPTS"]; scalar().MatchString(value) {
		n.yarn1.settings["ignore-scripts"] = value
	}
	n.addNPMSettings(&n.yarn1, "~/.yarnrc", tableOf(inifile.Yarn(n.text(n.absolute("~/.yarnrc")))))
}

func (n *nodeReading) readYarn4() {
	const place = "~/.yarnrc.yml"
	settings := n.yamlFile(n.absolute(place))
	n.setRegistry(&n.yarn4, environment, n.env["YARN_NPM_REGISTRY_SERVER"])
	n.setRegistry(&n.yarn4, place, takeText(settings, "npmRegistryServer"))
	scopes := takeTable(settings, "npmScopes")
	for _, scope := range slices.Sorted(maps.Keys(scopes)) {
		keys := takeTable(scopes, scope)
		address := n.yarn4.registry
		if written := takeText(keys, "npmRegistryServer"); written != "" {
			address = n.addScope(place, scope, written)
		}
		n.addYarnLogin(place, address, keys)
	}
	registries := takeTable(settings, "npmRegistries")
	for _, address := range slices.Sorted(maps.Keys(registries)) {
		n.addYarnLogin(place, address, takeTable(registries, address))
	}
	n.addYarnLogin(environment, n.yarn4.registry, table{"npmAuthToken": n.env["YARN_NPM_AUTH_TOKEN"]})
	n.addYarnLogin(place, n.yarn4.registry, settings)
	n.yarn4.settings = n.filter(place, settings)
	for _, name := range []string{"YARN_ENABLE_SCRIPTS", "YARN_ENABLE_HARDENED_MODE", "YARN_NPM_MINIMAL_AGE_GATE"} {
		if n.env[name] != "" {
			n.settings.Env[name] = n.env[name]
		}
	}
}

// addYarnLogin takes a login out of a part of Yarn's settings, if that has one.
func (n *nodeReading) addYarnLogin(place, address string, keys table) {
	token := takeText(keys, "npmAuthToken")
	ident := takeText(keys, "npmAuthIdent")
	pair, _ := n.expand(ident)
	user, password, isPlain := strings.Cut(pair, ":")
	switch {
	case token == "" && ident == "":
	case token == "" && isPlain && address != "":
		n.addBasic(place, address, user, password)
	default:
		n.addNPMLogin(place, address, table{"_authToken": token, "_auth": ident})
	}
}

func (n *nodeReading) readBun() {
	path := filepath.Join(cmp.Or(n.env["XDG_CONFIG_HOME"], n.home), ".bunfig.toml")
	place := n.placeOf(path)
	settings := n.tomlFile(path)
	install, _ := settings["install"].(table)
	n.setRegistry(&n.bun, environment, n.env["BUN_CONFIG_REGISTRY"])
	if written, keys := takeBunRegistry(install, "registry"); written != "" && n.bun.registry == "" {
		n.setRegistry(&n.bun, place, written)
		n.addBunLogin(place, n.bun.registry, keys)
	}
	scopes := takeTable(install, "scopes")
	for _, scope := range slices.Sorted(maps.Keys(scopes)) {
		written, keys := takeBunRegistry(scopes, scope)
		address := n.bun.registry
		if written != "" {
			address = n.addScope(place, scope, written)
		}
		n.addBunLogin(place, address, keys)
	}
	n.bun.settings = n.filter(place, settings)
}

// bunVariable matches a value that Bun takes from a variable.
var bunVariable = lazy.Regexp(`^\$(\w+)$`)

// takeBunText is like takeText, but gives a variable the form that the other tools have for it.
func takeBunText(t table, key string) string {
	return bunVariable().ReplaceAllString(takeText(t, key), "$${$1}")
}

// takeBunRegistry removes a registry from a table. That is a URL, or a table with a URL and the keys of a login.
func takeBunRegistry(t table, key string) (address string, keys table) {
	keys, isTable := t[key].(table)
	address = takeBunText(t, key)
	if isTable {
		address = takeBunText(keys, "url")
	}
	return address, keys
}

func (n *nodeReading) addBunLogin(place, address string, keys table) {
	token := takeBunText(keys, "token")
	user, _ := n.expand(takeBunText(keys, "username"))
	password, _ := n.expand(takeBunText(keys, "password"))
	switch {
	case token == "" && password == "":
	case token == "" && address != "":
		n.addBasic(place, address, user, password)
	default:
		n.addNPMLogin(place, address, table{"_authToken": token})
	}
}
