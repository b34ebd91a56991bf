package policyfile

import (
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/strictyaml"
)

// A Setting is one entry under "env", files or git.
type Setting struct {
	Kind       SettingKind
	Key, Value string
	At         strictyaml.Position
	// IsUsers says that it comes from the user's own settings for a tool, and not from a policy.
	IsUsers bool
}

// A SettingKind says where in a sandbox a setting goes. Its value is its key in a service.
type SettingKind string

// The kinds of setting.
const (
	EnvSetting  SettingKind = "env"
	FileSetting SettingKind = "files"
	GitSetting  SettingKind = "git"
)

// SettingKinds lists them all.
var SettingKinds = []SettingKind{EnvSetting, FileSetting, GitSetting}

func (d *decoder) settings(o strictyaml.Object) []Setting {
	var all []Setting
	for _, kind := range SettingKinds {
		for _, entry := range d.Entries(o.Fields[string(kind)], string(kind)) {
			d.checkSettingKey(kind, entry.Key)
			values := []*yaml.Node{entry.Value}
			if kind == GitSetting {
				values = strictyaml.Items(entry.Value)
			}
			for _, n := range values {
				all = append(all, d.setting(kind, entry.Key.Value, n))
			}
		}
	}
	return all
}

func (d *decoder) setting(kind SettingKind, key string, n *yaml.Node) Setting {
	s := Setting{Kind: kind, Key: key, Value: n.Value, At: strictyaml.PositionOf(n)}
	isText := n.Kind == yaml.ScalarNode && !strictyaml.IsNull(n) && !strings.Contains(n.Value, "\x00")
	hasLines := strings.ContainsAny(n.Value, "\r\n")
	if !isText || (hasLines && kind != FileSetting) {
		d.Failf(s.At, "%s under %s must be text, on one line unless it is a file's", errtext.Clip(key), kind)
	}
	return s
}

func (d *decoder) checkSettingKey(kind SettingKind, key strictyaml.Text) {
	name := key.Value
	switch {
	case kind == EnvSetting && !param.IsIdentifier(name):
		d.Fail(key.At, "a variable's name may hold only letters, digits and _")
	case kind == EnvSetting && (gatewayVariable().MatchString(name) || strings.HasPrefix(name, "GIT_CONFIG_")):
		d.Failf(key.At, "the gateway sets %s itself; remove it", name)
	case kind == FileSetting && !isSandboxFile(name):
		d.Fail(key.At, `a file's path is "~/" and a plain path, or else a bare name, which is put into ${files}`)
	case kind == GitSetting && (!strings.Contains(name, ".") || errtext.Escape(name) != name):
		d.Fail(key.At, "a key under git is one of git config's, such as http.version")
	}
}

// isSandboxFile reports whether name is a clean path below "~/", or a bare file name.
func isSandboxFile(name string) bool {
	path, inHome := strings.CutPrefix(name, "~/")
	if !inHome && strings.Contains(path, "/") {
		return false
	}
	return filepath.IsLocal(path) && filepath.Clean(path) == path && path != "." && errtext.Escape(path) == path
}
