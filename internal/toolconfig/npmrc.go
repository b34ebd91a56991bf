package toolconfig

import (
	"cmp"
	"encoding/base64"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/inifile"
	"github.com/exeat/exeat/internal/mirror"
)

// readNPM reads npm's variables, the user's file and the global one, in the order of their rank.
func (n *nodeReading) readNPM() {
	variables := n.npmVariables("npm_config_")
	userFile := n.absolute(cmp.Or(takeText(variables, "userconfig"), "~/.npmrc"))
	user := tableOf(inifile.NPM(n.text(userFile)))
	globalFile := n.npmGlobalFile(variables, user)

	n.npm.settings = table{}
	n.addNPMSettings(&n.npm, environment, variables)
	n.addNPMSettings(&n.npm, n.placeOf(userFile), user)
	n.addNPMSettings(&n.npm, n.placeOf(globalFile), tableOf(inifile.NPM(n.text(globalFile))))
}

// npmGlobalFile returns the file of npm's global settings, which the settings of higher rank can move.
func (r *reading) npmGlobalFile(variables, user table) string {
	settings := maps.Clone(user)
	maps.Copy(settings, variables)
	if path := takeText(settings, "globalconfig"); path != "" {
		return r.absolute(path)
	}
	if prefix := takeText(settings, "prefix"); prefix != "" {
		return filepath.Join(r.absolute(prefix), "etc/npmrc")
	}
	return mirror.NPMGlobalFile(r.finder.Writable...)
}

// npmVariables returns the settings in the variables that have a prefix, in any letter case.
func (r *reading) npmVariables(prefix string) table {
	settings := table{}
	for _, name := range slices.Sorted(maps.Keys(r.env)) {
		if len(name) <= len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix) {
			continue
		}
		key := name[len(prefix):]
		if !strings.HasPrefix(key, "//") {
			key = strings.ToLower(key[:1] + strings.ReplaceAll(key[1:], "_", "-"))
		}
		settings[key] = r.env[name]
	}
	return settings
}

// tableOf returns the entries that are in no section. A key that ends in [] gets a list.
func tableOf(entries []inifile.Entry) table {
	settings := table{}
	for _, e := range entries {
		switch {
		case e.Section != "":
		case strings.HasSuffix(e.Key, "[]"):
			list, _ := settings[e.Key].([]string)
			settings[e.Key] = append(list, e.Value)
		default:
			settings[e.Key] = e.Value
		}
	}
	return settings
}

// loginKeys are the keys of a login in an npmrc. Each may follow a registry's address and a colon.
var loginKeys = []string{"_authToken", "_auth", "username", "_password"}

// addNPMSettings takes the registries and logins out of settings with npm's keys, and adds the rest to
// those of a tool. What the tool has already stays.
func (n *nodeReading) addNPMSettings(tool *nodeTool, place string, settings table) {
	n.setRegistry(tool, place, takeText(settings, "registry"))
	n.store = cmp.Or(n.store, takeText(settings, "store-dir"))
	// npm takes any other value for true, and the other tools do not.
	if value, isSet := settings["ignore-scripts"].(string); isSet {
		settings["ignore-scripts"] = strconv.FormatBool(value != "false" && value != "0" && value != "null")
	}
	logins := map[string]table{}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		colon := strings.LastIndex(key, ":")
		owner, _ := n.expand(key[:max(0, colon)])
		name := key[colon+1:]
		switch {
		case strings.HasPrefix(owner, "@") && name == "registry":
			n.addScope(place, owner, takeText(settings, key))
		case slices.Contains(loginKeys, name):
			// A login with no address is for the default registry. pnpm lets a scope follow the address.
			owner, _, _ = strings.Cut(cmp.Or(owner, tool.registry), ":@")
			if logins[owner] == nil {
				logins[owner] = table{}
			}
			logins[owner][name] = takeText(settings, key)
		case owner != "":
			delete(settings, key)
			if !isListed(machineKeys, name) && plainKey().MatchString(name) {
				n.leaveOut(place, name+" for "+withoutScheme(owner))
			}
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(logins)) {
		n.addNPMLogin(place, owner, logins[owner])
	}
	for key, value := range n.filter(place, settings) {
		setDefault(tool.settings, key, value)
	}
}

// addNPMLogin notes the login that the loginKeys of one address make up.
func (n *nodeReading) addNPMLogin(place, address string, keys table) {
	if !strings.Contains(address, "//") {
		n.leaveOut(place, "a login that names no registry")
		return
	}
	if token := takeText(keys, "_authToken"); token != "" {
		n.addToken(place, address, token)
		return
	}
	user, password, _ := strings.Cut(n.decodeBase64(takeText(keys, "_auth")), ":")
	if user == "" && password == "" {
		password = n.decodeBase64(takeText(keys, "_password"))
		if password != "" {
			user, _ = n.expand(takeText(keys, "username"))
		}
	}
	n.addBasic(place, address, user, password)
}

// decodeBase64 fills variables into a setting and decodes it. The result is empty if either fails.
func (r *reading) decodeBase64(written string) string {
	encoded, _ := r.expand(written)
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err != nil {
		return ""
	}
	return string(data)
}
