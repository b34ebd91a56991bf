package toolconfig

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/inifile"
)

// indexKeys are the keys of pip and uv that name indexes, as [normalKey] spells them.
const indexKeys = " indexurl extraindexurl index defaultindex "

// python reads the settings of pip and uv.
func (r *reading) python() {
	r.readPythonVariables()
	r.readPip()
	r.readUV()
	r.addNetrcLogins()
}

// addIndex is addRegistry for a Python index, whose files are usually beside it.
func (r *reading) addIndex(place, written string) string {
	// An index on this machine is no registry. The tool finds it if the user shares it.
	if strings.HasPrefix(written, "file:") || !strings.Contains(written, "://") {
		return written
	}
	return r.addRegistry(place, written, "simple", "+simple") + "/"
}

// addNamedIndex is addIndex for an index of uv's, whose login may be in variables that have the index's name.
func (r *reading) addNamedIndex(place, name, written string) string {
	count := len(r.registries)
	address := r.addIndex(place, written)
	stem := "UV_INDEX_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
	if password := r.env[stem+"_PASSWORD"]; password != "" && len(r.registries) > count {
		r.addBasic(environment, r.registries[count], r.env[stem+"_USERNAME"], password)
	}
	return address
}

// addIndexes is addIndex for URLs with spaces between them. uv lets a name and = come before each.
func (r *reading) addIndexes(place, list string) string {
	words := strings.Fields(list)
	for i, written := range words {
		name, address, isNamed := strings.Cut(written, "=")
		if isNamed && !strings.Contains(name, "/") {
			words[i] = name + "=" + r.addNamedIndex(place, name, address)
		} else {
			words[i] = r.addIndex(place, written)
		}
	}
	return strings.Join(words, " ")
}

// filterPython is [reading.filter] for settings that may name indexes. It drops those if the policy has its own.
func (r *reading) filterPython(place string, settings table) table {
	indexes := table{}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if isListed(indexKeys, key) {
			indexes[key] = r.filterIndexes(place, settings[key])
			delete(settings, key)
		}
	}
	kept := r.filter(place, settings)
	if r.followsUser() {
		maps.Copy(kept, indexes)
	}
	return kept
}

// filterIndexes returns the value of one of the indexKeys without its logins.
func (r *reading) filterIndexes(place string, value any) any {
	switch value := value.(type) {
	case []any:
		for i := range value {
			value[i] = r.filterIndexes(place, value[i])
		}
		return value
	case table:
		name, _ := value["name"].(string)
		address := r.addNamedIndex(place, name, takeText(value, "url"))
		kept := r.filter(place, value)
		kept["url"] = address
		return kept
	}
	return r.addIndexes(place, fmt.Sprint(value))
}

// readPythonVariables passes on the variables that name indexes or are harmless. The others, which are mostly
// paths, stay outside without a notice like any variable.
func (r *reading) readPythonVariables() {
	for _, name := range slices.Sorted(maps.Keys(r.env)) {
		tool, key, _ := strings.Cut(name, "_")
		isWanted := isListed(indexKeys, key) || isHarmless(key, r.env[name])
		if (tool != "PIP" && tool != "UV") || !isWanted || strings.HasSuffix(key, "_USERNAME") {
			continue
		}
		if value, ok := r.filterPython(environment, table{key: r.env[name]})[key].(string); ok {
			r.settings.Env[name] = value
		}
	}
}

// readPip joins pip's files into one. A later file overrides an earlier one.
func (r *reading) readPip() {
	sections := table{}
	paths := []string{
		"/etc/xdg/pip/pip.conf",
		"/etc/pip.conf",
		r.absolute("~/.pip/pip.conf"),
		filepath.Join(r.configDir(), "pip/pip.conf"),
		r.env["PIP_CONFIG_FILE"],
	}
	for _, path := range paths {
		for _, e := range inifile.Pip(r.text(path)) {
			section := r.filterPython(r.placeOf(path), table{e.Key: e.Value})
			if earlier, ok := sections[e.Section].(table); ok {
				maps.Copy(earlier, section)
			} else if len(section) > 0 {
				sections[e.Section] = section
			}
		}
	}
	r.writeFile("~/.config/pip/pip.conf", sections, encodePip)
}

// encodePip writes a pip.conf from a table of sections.
func encodePip(sections table) ([]byte, error) {
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		data = fmt.Appendf(data, "[%s]\n", name)
		section, _ := sections[name].(table)
		for _, key := range slices.Sorted(maps.Keys(section)) {
			data = fmt.Appendf(data, "%s = %s\n", key, section[key])
		}
	}
	return data, nil
}

func (r *reading) readUV() {
	path := cmp.Or(r.env["UV_CONFIG_FILE"], filepath.Join(r.configDir(), "uv/uv.toml"))
	settings := r.tomlFile(path)
	pip := r.filterPython(r.placeOf(path), takeTable(settings, "pip"))
	kept := r.filterPython(r.placeOf(path), settings)
	if len(pip) > 0 {
		kept["pip"] = pip
	}
	r.writeFile("~/.config/uv/uv.toml", kept, encodeTOML)
}
