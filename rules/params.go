package rules

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// identityParams need no declaration: every task has them.
var identityParams = []string{"task", "agent", "user"}

func (d *decoder) params(n *yaml.Node) []text {
	var params []text
	seen := map[string]bool{}
	for _, t := range d.texts(n, "a name under params") {
		switch {
		case !identifier().MatchString(t.value):
			d.fail(t.at, fmt.Sprintf("parameter %q may hold only letters, digits and _", clip(t.value)))
		case slices.Contains(identityParams, t.value):
			d.fail(t.at, fmt.Sprintf("${%s} comes from the task's identity; remove it from params", t.value))
		case slices.Contains([]string{"placeholder", "files", "mirror", "mirrors"}, t.value):
			d.fail(t.at, fmt.Sprintf("${%s} has a meaning of its own under env and files; choose another name", t.value))
		case slices.Contains([]string{"repos", "repos_escaped", "push"}, t.value):
			d.fail(t.at, fmt.Sprintf("${%s} has a meaning of its own in rules; choose another name", t.value))
		case seen[t.value]:
			d.fail(t.at, fmt.Sprintf("parameter %q is listed twice; remove one", t.value))
		default:
			seen[t.value] = true
			params = append(params, t)
		}
	}
	return params
}

func (f *File) paramNames() []string {
	names := slices.Clone(identityParams)
	for _, p := range f.params {
		names = append(names, p.value)
	}
	return names
}

// SampleParams returns the given parameters, and a sample value for each that they leave
// out. [File.Test] fills them in the same way.
func (f *File) SampleParams(given map[string]string) map[string]string {
	params := map[string]string{}
	for i, name := range f.paramNames() {
		params[name] = fmt.Sprintf("sample%d", i)
	}
	maps.Copy(params, given)
	return params
}

// checkParams holds the given names to the declared ones.
func (f *File) checkParams(r *report, params map[string]string) {
	names := f.paramNames()
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if !slices.Contains(names, name) {
			r.fail(position{}, fmt.Sprintf("the policy has no parameter %q; list it under params, or leave it out", clip(name)))
		}
	}
	for _, p := range f.params {
		value := params[p.value]
		if value == "" {
			r.fail(p.at, fmt.Sprintf("parameter %q has no value; pass --param %s=VALUE", p.value, p.value))
		} else if err := checkLiteral(value); err != nil {
			r.fail(p.at, fmt.Sprintf("the value of parameter %q %v", p.value, err))
		}
	}
}

// checkLiteral keeps a value from widening the rule that it lands in, or from
// leaving its Vault path. It may come from a branch name or a token's claim.
func checkLiteral(value string) error {
	if i := strings.IndexAny(value, `*?[]{}%\;#"$ `); i >= 0 {
		return fmt.Errorf("holds %q; a value is literal, with no wildcard, escape or space", value[i])
	}
	if strings.ContainsFunc(value, invisible) {
		return errors.New("holds a control or invisible character")
	}
	for segment := range strings.SplitSeq(value, "/") {
		if segment == "" || segment == "." || strings.Contains(segment, "..") {
			return errors.New(`holds "..", or a path segment that is empty or "."`)
		}
	}
	return nil
}

// checkHostPart is stricter than checkLiteral: a port or a CIDR length must not
// arrive in a value.
func checkHostPart(value string) error {
	if strings.ContainsAny(value, ":/@") {
		return errors.New("holds : / or @, which cannot be part of a host name")
	}
	return checkLiteral(value)
}

// escapedMark stands before the name of a parameter that came in through ${repos_escaped}.
const escapedMark = "escaped:"

// substitute fills in each ${name} in s.
func substitute(s string, params map[string]string, check func(string) error) (string, error) {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(s, "${")
		out.WriteString(before)
		if !found {
			return out.String(), nil
		}
		name, rest, closed := strings.Cut(after, "}")
		if !closed {
			return "", errors.New("${ is never closed; add the }")
		}
		name, escaped := strings.CutPrefix(name, escapedMark)
		value, err := lookUp(name, params, check)
		if err != nil {
			return "", err
		}
		if escaped {
			value = escapeName(value)
		}
		out.WriteString(value)
		s = rest
	}
}

func lookUp(name string, params map[string]string, check func(string) error) (string, error) {
	value := params[name]
	switch {
	case value == "" && name == "task":
		return "", errors.New("${task} has no value; pass --id")
	case value == "" && slices.Contains(identityParams, name):
		return "", fmt.Errorf("${%s} has no value; pass --%s", name, name)
	case value == "":
		return "", fmt.Errorf("${%s} is not listed under params%s", clip(name), didYouMean(name, slices.Sorted(maps.Keys(params))))
	}
	if err := check(value); err != nil {
		return "", fmt.Errorf("the value of ${%s} %w", name, err)
	}
	return value, nil
}
