package policyfile

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/rule"
)

// maxOptionValues bounds how many rules one line becomes.
const maxOptionValues = 200

// Options are the keys by which a policy fills in, and turns on or off, the rules of a
// service: mostly a preset's.
type Options struct{ Repos, Push, ServerTools []strictyaml.Text }

// Has reports whether a rule's if or unless names something that the service has: repos, push or a server tool.
func (o Options) Has(word string) bool {
	switch word {
	case "repos":
		return o.Repos != nil
	case "push":
		return o.Push != nil
	}
	return slices.ContainsFunc(o.ServerTools, func(t strictyaml.Text) bool {
		return t.Value == word || IsEveryTool(t.Value)
	})
}

// IsEveryTool reports whether an entry of server_tools stands for all of them.
func IsEveryTool(word string) bool { return word == "all" || word == "true" || word == "*" }

// NamesTool reports whether the value of an if or an unless is the name of a server tool.
func NamesTool(word string) bool {
	return word != "" && word != "repos" && word != "push" && word != LoginToggle
}

// options reads repos, push and server_tools, and puts repositories and refs into their normal form.
func (d *decoder) options(o strictyaml.Object) Options {
	options := Options{
		Repos:       d.optionValues(o, "repos"),
		Push:        d.optionValues(o, "push"),
		ServerTools: d.optionValues(o, "server_tools"),
	}
	for i, t := range options.Repos {
		name := strings.TrimSuffix(strings.Trim(t.Value, "/"), ".git")
		options.Repos[i].Value = name
		isURL := strings.ContainsAny(name, ":@")
		lacksOwner := !strings.ContainsAny(name, "/$") && name != "**"
		if isURL || lacksOwner {
			d.Failf(t.At, `write a repository as OWNER/NAME, such as acme/app or "acme/*", and not as %q`,
				errtext.Clip(errtext.HideUserinfo(t.Value)))
		}
	}
	for i, t := range options.Push {
		if !strings.HasPrefix(t.Value, "refs/") {
			options.Push[i].Value = "refs/heads/" + t.Value
		}
	}
	if options.Push != nil && options.Repos == nil {
		d.Fail(options.Push[0].At, `push needs the repositories that it is for; add, say, "repos: [acme/app]"`)
	}
	return options
}

func (d *decoder) optionValues(o strictyaml.Object, key string) []strictyaml.Text {
	values := d.Texts(o.Fields[key], "an entry of "+key)
	if len(values) > maxOptionValues {
		d.Failf(values[0].At, "%s has more than %d entries; use a wildcard", key, maxOptionValues)
		return nil
	}
	for _, t := range values {
		if strings.ContainsAny(t.Value, " \t\n,") {
			d.Failf(t.At, "for several entries of %s write a list, as in [a, b]", key)
		}
	}
	return values
}

// A Toggle is a rule's if and unless, which turn it on or off by the service's [Options].
type Toggle struct{ If, Unless string }

func (d *decoder) toggle(o strictyaml.Object, under rule.List) Toggle {
	when, _ := d.Text(o.Fields["if"], "if")
	unless, _ := d.Text(o.Fields["unless"], "unless")
	// A tool's name may be misspelt, and that must not let more out.
	narrowing := when
	if under == rule.Allow {
		narrowing = unless
	}
	if NamesTool(narrowing.Value) {
		d.Failf(narrowing.At, "%q is not repos or push, and a server tool may only widen a policy: "+
			"by if under allow, or unless under ask and deny", errtext.Clip(narrowing.Value))
	}
	return Toggle{If: when.Value, Unless: unless.Value}
}
