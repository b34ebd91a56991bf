package toolconfig

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/lazy"
)

// This file decides which settings a sandbox gets. Switches and numbers pass, so a precaution that a tool adds
// later passes too. Text may be a secret, so it passes only under the keys that are listed here.

// A table is a settings file, or a part of one.
type table = map[string]any

// These list keys as [normalKey] spells them.
const (
	// textKeys have values that pass whole.
	textKeys = ` before omit include tag auditlevel saveprefix installstrategy loglevel allowgit allowremote allowfile
		allowdirectory allowscripts minreleaseageexclude initauthorname initauthoremail initauthorurl initlicense
		initversion minimumreleaseageexclude minimumreleaseageexcludes trustpolicy trustpolicyexclude allowbuilds
		onlybuiltdependencies nodelinker linker hoistpattern publichoistpattern resolutionmode packageimportmethod
		npmminimalagegate npmpreapprovedpackages approvedgitrepositories checksumbehavior unsafehttpwhitelist
		defaultsemverrangeprefix scanner onlybinary nobinary nobuildpackage nobinarypackage uploadedpriorto
		trustedhost excludenewer excludenewerpackage indexstrategy resolution prerelease pythondownloads
		pythonpreference name format `
	// machineKeys are about this machine's files, its way to the network, or how to log in. The gateway has its own.
	machineKeys = ` prefix cache cachedir cachefolder globalfolder globaldir globalbindir tmp userconfig globalconfig
		configfile storedir nodedir proxy httpproxy httpsproxy noproxy strictssl enablestrictssl nativetls alwaysauth
		npmalwaysauth authenticate keyringprovider email lastupdatecheck yarnpath `
	// rootKeys name the certificates that a tool trusts.
	rootKeys = " ca cafile httpscafilepath "
)

var (
	// plainKey matches the name of a setting. A token that was pasted on a line of its own does not match.
	plainKey = lazy.Regexp(`^[a-zA-Z.*_-]{1,48}(\[\])?$`)
	// scalar matches a switch or a number.
	scalar = lazy.Regexp(`(?i)^(true|false|yes|no|on|off|-?\d{1,9}(\.\d{1,9})?)$`)
	// loginOrVariable matches text that has a password or could bring one in.
	loginOrVariable = lazy.Regexp(`://[^/\s]*@|\$\{`)
)

var keySeparators = strings.NewReplacer("-", "", "_", "", ".", "", "[]", "")

// normalKey returns a key in lower case and without separators, since each tool has its own spelling.
func normalKey(key string) string { return keySeparators.Replace(strings.ToLower(key)) }

func isListed(list, key string) bool { return slices.Contains(strings.Fields(list), normalKey(key)) }

// filter returns the settings that a sandbox may have, and notes the others.
func (r *reading) filter(place string, settings table) table {
	kept := table{}
	for key, value := range settings {
		inner, isTable := value.(table)
		switch {
		case isListed(machineKeys, key):
		case isListed(rootKeys, key):
			r.leaveOut(place, key+" (the gateway verifies registries, so pass a private CA to --upstream-ca)")
		case !plainKey().MatchString(key):
			r.leaveOut(place, "a key with an unusual name")
		case isHarmless(key, value):
			kept[key] = value
		case isTable && !secretName().MatchString(key):
			if inner := r.filter(place, inner); len(inner) > 0 {
				kept[key] = inner
			}
		default:
			r.leaveOut(place, key)
		}
	}
	return kept
}

// isHarmless reports whether a setting can hold no secret.
func isHarmless(key string, value any) bool {
	text := fmt.Sprint(value)
	if isListed(textKeys, key) {
		return !loginOrVariable().MatchString(text)
	}
	return scalar().MatchString(text) && !secretName().MatchString(key)
}

// takeText removes a key from a table, and returns its value if that is text.
func takeText(t table, key string) string {
	text, _ := t[key].(string)
	delete(t, key)
	return text
}

// takeTable removes a key from a table, and returns its value if that is a table.
func takeTable(t table, key string) table {
	inner, _ := t[key].(table)
	delete(t, key)
	return inner
}

// setDefault gives a key a value unless it has one.
func setDefault(t table, key string, value any) {
	if _, isSet := t[key]; !isSet {
		t[key] = value
	}
}

// yamlFile reads one of the user's files. The library's errors quote the file, so only their line is passed on.
func (r *reading) yamlFile(path string) table {
	var settings table
	if err := yaml.Unmarshal([]byte(r.text(path)), &settings); err != nil {
		line := 1
		if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
			line = max(line, syntax.Mark.Line)
		}
		r.failSyntax(path, "YAML", line)
	}
	if settings == nil {
		return table{}
	}
	return settings
}

// tomlFile is like yamlFile.
func (r *reading) tomlFile(path string) table {
	settings := table{}
	if err := toml.Unmarshal([]byte(r.text(path)), &settings); err != nil {
		line := 1
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = syntax.Position()
		}
		r.failSyntax(path, "TOML", line)
	}
	return settings
}

func (r *reading) failSyntax(path, format string, line int) {
	r.fail(fmt.Errorf("%s is not valid %s near line %d; repair it, or move it away", r.placeOf(path), format, line))
}

// writeFile gives the sandbox a file in its home, unless there is nothing to put in it.
func (r *reading) writeFile(path string, settings table, encode func(table) ([]byte, error)) {
	if len(settings) == 0 {
		return
	}
	data, err := encode(settings)
	if err != nil {
		r.fail(fmt.Errorf("the sandbox's %s cannot be written: %w", path, err))
	}
	r.settings.Files[path] = string(data)
}

func encodeYAML(settings table) ([]byte, error) { return yaml.Marshal(settings) }

func encodeTOML(settings table) ([]byte, error) { return toml.Marshal(settings) }
