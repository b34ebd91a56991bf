package toolconfig

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/rules/credentials"
)

// cargo reads Cargo's sparse registries, their tokens, and the sources that replace others.
func (r *reading) cargo() {
	dir := cmp.Or(r.env["CARGO_HOME"], r.absolute("~/.cargo"))
	path := filepath.Join(dir, "config.toml")
	place := r.placeOf(path)
	settings := r.tomlFile(path)
	kept := table{}
	if sources := r.cargoSources(place, takeTable(settings, "source")); len(sources) > 0 {
		kept["source"] = sources
	}
	registries := table{}
	written := takeTable(settings, "registries")
	for _, name := range slices.Sorted(maps.Keys(written)) {
		keys := takeTable(written, name)
		count := len(r.registries)
		registry := table{"index": r.addCargoIndex(place, takeText(keys, "index"))}
		registries[name] = registry
		if len(r.registries) > count && r.addCargoToken(dir, name, r.registries[count], takeText(keys, "token")) {
			registry["credential-provider"] = "cargo:token"
		}
	}
	if len(registries) > 0 {
		kept["registries"] = registries
	}
	if r.followsUser() {
		r.writeFile("~/.cargo/config.toml", kept, encodeTOML)
	}
}

// cargoSources returns the table "source" without logins.
func (r *reading) cargoSources(place string, written table) table {
	sources := table{}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		keys := takeTable(written, name)
		source := table{}
		for _, key := range []string{"replace-with", "directory", "local-registry"} {
			if value := takeText(keys, key); value != "" {
				source[key] = value
			}
		}
		if index := takeText(keys, "registry"); index != "" {
			source["registry"] = r.addCargoIndex(place, index)
		}
		if len(keys) > 0 {
			r.leaveOut(place, "the source "+name)
			continue
		}
		sources[name] = source
	}
	return sources
}

// addCargoIndex is addRegistry for an index, whose crates are usually beside it.
func (r *reading) addCargoIndex(place, written string) string {
	address, isSparse := strings.CutPrefix(written, "sparse+")
	if isSparse {
		return "sparse+" + r.addRegistry(place, address, "index") + "/"
	}
	// An index in a git repository needs a rule for git, which only the user can add.
	if written == "" || strings.Contains(written, "@") {
		r.leaveOut(place, "an index in git that has a login")
		return "sparse+" + nowhere + "/"
	}
	if r.leavesOutToken(place, written) {
		return "sparse+" + nowhere + "/"
	}
	return written
}

// addCargoToken notes a registry's token, and reports whether it will be brokered. Cargo does not ask a
// registry that wants a token unless it has one, so the sandbox gets a placeholder.
func (r *reading) addCargoToken(dir, name, address, inConfig string) bool {
	variable := "CARGO_REGISTRIES_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) + "_TOKEN"
	path := filepath.Join(dir, "credentials.toml")
	stored := takeText(takeTable(takeTable(r.tomlFile(path), "registries"), name), "token")
	place := r.placeOf(filepath.Join(dir, "config.toml"))
	switch {
	case r.env[variable] != "":
		place = environment
	case stored != "":
		place = r.placeOf(path)
	case inConfig == "":
		return false
	}
	count := len(r.logins)
	c := credentials.Credential{
		Placeholder: credentials.Placeholder{Env: variable},
		Slots:       []credentials.Slot{{Kind: credentials.AsHeader, Name: "Authorization"}},
	}
	r.addLogin(place, address, cmp.Or(r.env[variable], stored, inConfig), c)
	return len(r.logins) > count
}
