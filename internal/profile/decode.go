package profile

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/profile/tree"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules"
)

// This file reads a profile's YAML.

var (
	variableName = lazy.Regexp(`^[A-Za-z_]\w*$`)
	locationText = lazy.Regexp(`^\$([A-Za-z_]\w*)(/.+)?$`)
	presetName   = lazy.Regexp(`^[a-z][a-z0-9-]*(@[0-9]+)?$`)
)

// topKeys lists the keys of a profile beside its version. A policy has none of them.
func topKeys() []string {
	return strings.Fields(`presets quiet mcp_callback command args headless_args env locations copy keep caches
		settings`)
}

type decoder struct{ strictyaml.Reader }

// Parse checks a profile, which messages call name. The error is of type [rules.Problems].
func Parse(name string, data []byte) (*Profile, error) {
	d := &decoder{strictyaml.Reader{Subject: "profile", Skeleton: `"version: 1"`}}
	d.File = name
	p := &Profile{Name: name}
	if root := d.Document(data); root != nil {
		d.profile(root, p)
	}
	if len(d.Errors) == 0 {
		return p, nil
	}
	var problems rules.Problems
	for _, problem := range strictyaml.InOrder(d.Errors) {
		problems = append(problems, rules.Problem(problem))
	}
	return nil, problems
}

// Resembles reports whether a YAML file is meant as a profile, and not as a policy.
func Resembles(data []byte) bool {
	var r strictyaml.Reader
	var keys []string
	for _, entry := range r.Entries(r.Document(data), "the file") {
		keys = append(keys, entry.Key.Value)
	}
	isOwnKey := func(key string) bool { return slices.Contains(topKeys(), key) }
	return slices.ContainsFunc(keys, isOwnKey) && !slices.Contains(keys, "services")
}

func (d *decoder) profile(root *yaml.Node, p *Profile) {
	o := d.Object(root, "the profile", append(topKeys(), "version")...)
	version, ok := d.Text(d.Require(o, "version", "the profile", `"version: 1"`), "version")
	if ok && version.Value != "1" {
		d.Fail(version.At, `this Exeat does not read that version; write "version: 1", or upgrade`)
	}
	for _, preset := range d.Texts(o.Fields["presets"], "presets") {
		if !presetName().MatchString(preset.Value) {
			d.Fail(preset.At, "presets takes only names, which exeat presets lists; put hosts and rules into a policy")
		} else if _, err := rules.FindPreset(preset.Value); err != nil {
			d.Fail(preset.At, err.Error())
		}
		p.Presets = append(p.Presets, preset.Value)
	}
	command, _ := d.Text(o.Fields["command"], "command")
	p.Command = command.Value
	p.Args = d.words(o, "args")
	if len(p.Args) > 0 {
		d.Require(o, "command", "a profile with args", `"command: NAME"`)
	}
	p.HeadlessArgs = d.words(o, "headless_args")
	for _, text := range d.Texts(o.Fields["quiet"], "quiet") {
		if !strings.HasPrefix(text.Value, "https://") {
			d.Fail(text.At, "quiet takes whole https URLs, as in https://example.com/news")
		}
		p.Quiet = append(p.Quiet, text.Value)
	}
	callback, ok := d.Text(o.Fields["mcp_callback"], "mcp_callback")
	if ok && !plainPath().MatchString(callback.Value) {
		d.Fail(callback.At, "mcp_callback takes a path, as in /callback")
	}
	p.MCPCallback = callback.Value
	p.Env = d.env(o.Fields["env"])
	p.Locations = d.locations(o.Fields["locations"])
	for _, text := range d.Texts(o.Fields["copy"], "copy") {
		p.Copy = append(p.Copy, d.copyPath(text))
	}
	for _, text := range d.Texts(o.Fields["keep"], "keep") {
		kept := d.plainPath(text)
		if strings.HasSuffix(text.Value, "/") {
			kept += "/"
		}
		p.Keep = append(p.Keep, kept)
	}
	if d.Flag(o, "caches") {
		p.Keep = append(p.Keep, cacheDirs()...)
	}
	for _, entry := range d.Entries(o.Fields["settings"], "settings") {
		p.Settings = append(p.Settings, d.settings(entry))
	}
}

func (d *decoder) words(o strictyaml.Object, key string) (words []string) {
	for _, text := range d.Texts(o.Fields[key], key) {
		words = append(words, text.Value)
	}
	return words
}

func (d *decoder) env(n *yaml.Node) map[string]string {
	env := map[string]string{}
	for _, entry := range d.Entries(n, "env") {
		if !variableName().MatchString(entry.Key.Value) {
			d.Fail(entry.Key.At, "a variable's name has only letters, digits and underscores")
		}
		value, _ := d.Text(entry.Value, "a variable's value")
		env[entry.Key.Value] = value.Value
	}
	return env
}

func (d *decoder) locations(n *yaml.Node) (locations []Location) {
	for _, entry := range d.Entries(n, "locations") {
		value, ok := d.Text(entry.Value, "a location")
		if parts := locationText().FindStringSubmatch(value.Value); parts != nil {
			locations = append(locations, Location{Path: d.plainPath(entry.Key), Variable: parts[1], Suffix: parts[2]})
		} else if ok {
			d.Fail(value.At, "a location starts with a variable, as in $TOOL_HOME or $XDG_CONFIG_HOME/tool")
		}
	}
	slices.SortStableFunc(locations, func(a, b Location) int { return cmp.Compare(len(b.Path), len(a.Path)) })
	return locations
}

// homePath returns a path that is written ~/PATH, relative to the home.
func (d *decoder) homePath(text strictyaml.Text) string {
	relative, hasTilde := strings.CutPrefix(text.Value, "~/")
	relative = path.Clean(relative)
	if !hasTilde || !filepath.IsLocal(relative) || relative == "." {
		d.Fail(text.At, "write a path below the home, as in ~/.config/tool; to share another, pass --read")
	}
	return relative
}

func (d *decoder) plainPath(text strictyaml.Text) string {
	if strings.Contains(text.Value, "*") {
		d.Fail(text.At, "only a path under copy can have a star")
	}
	return d.homePath(text)
}

func (d *decoder) copyPath(text strictyaml.Text) string {
	relative := d.homePath(text)
	if strings.Contains(path.Dir(relative), "*") {
		d.Fail(text.At, "only the last name in a path can have a star")
	}
	return relative
}

func (d *decoder) settings(entry strictyaml.Entry) Settings {
	s := Settings{Path: d.plainPath(entry.Key), Only: []tree.Path{{"*"}}}
	format, isKnown := tree.FormatOf(s.Path)
	if !isKnown {
		d.Fail(entry.Key.At, "the name of a settings file ends in .json, .jsonc, .toml or .env; list others under copy")
	}
	s.Format = format
	if strictyaml.IsNull(entry.Value) {
		return s
	}
	o := d.Object(entry.Value, "a settings file",
		"only", "omit", "omit_values", "secrets", "variables", "mcp_servers", "disabled_mcp_servers", "keep",
		"needs", "defaults", "headless_defaults", "set", "list_by")
	listBy, isList := d.Text(o.Fields["list_by"], "list_by")
	if isList && format != tree.JSON {
		d.Fail(listBy.At, "list_by is only for a JSON file")
	}
	s.ListBy = listBy.Value
	if o.Has("only") {
		s.Only = d.keyPaths(o, "only")
	}
	s.Omit = d.keyPaths(o, "omit")
	s.Secrets = d.keyPaths(o, "secrets")
	s.Variables = d.keyPaths(o, "variables")
	s.MCPServers = d.keyPaths(o, "mcp_servers")
	s.DisabledMCPServers = d.keyPaths(o, "disabled_mcp_servers")
	s.Keep = d.keyPaths(o, "keep")
	s.Defaults = d.values(o, "defaults")
	s.OmitValues = d.values(o, "omit_values")
	s.HeadlessDefaults = d.values(o, "headless_defaults")
	s.Needs = d.values(o, "needs")
	s.Set = d.values(o, "set")
	return s
}

func (d *decoder) keyPaths(o strictyaml.Object, key string) (paths []tree.Path) {
	for _, text := range d.Texts(o.Fields[key], key) {
		p := tree.ParsePath(text.Value)
		if slices.Contains(p, "") {
			d.Fail(text.At, "write keys with one dot between them, as in env.API_KEY")
		}
		paths = append(paths, p)
	}
	return paths
}

func (d *decoder) values(o strictyaml.Object, key string) tree.Tree {
	if !o.Has(key) {
		return nil
	}
	values, err := tree.JSON.Decode(d.JSON(o.Fields[key]))
	if err != nil {
		d.Failf(o.PositionOf(key), "%s takes keys with their values, as in {theme: dark}", key)
	}
	return values
}
