// Package tree reads, merges and writes the settings files of agents, whatever their format.
package tree

import (
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
)

// A Tree is the content of a settings file. A value is a Tree, a list of values, or a scalar.
type Tree = map[string]any

// A Path names keys of a tree, from the top down. Each part is a pattern as for [path.Match], or a key itself.
type Path []string

// ParsePath splits a path at its dots.
func ParsePath(text string) Path { return strings.Split(text, ".") }

func (p Path) String() string { return strings.Join(p, ".") }

// Visit calls visit for each value at the path, with the tree that has it and its key there.
func Visit(t Tree, p Path, visit func(parent Tree, key string)) {
	for _, key := range matchingKeys(t, p[0]) {
		if len(p) == 1 {
			visit(t, key)
		} else if child, ok := t[key].(Tree); ok {
			Visit(child, p[1:], visit)
		}
	}
}

// matchingKeys lists the keys that a part of a path names. A directory's name is never a pattern.
func matchingKeys(t Tree, part string) []string {
	if _, ok := t[part]; ok && part != "*" {
		return []string{part}
	}
	if strings.HasPrefix(part, "/") {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t)), func(key string) bool {
		matches, _ := path.Match(part, key) // A malformed pattern matches nothing.
		return !matches && part != "*"
	})
}

// Leaves returns the path of each value that is no tree.
func Leaves(t Tree) (paths []Path) {
	for key, value := range t {
		child, isTree := value.(Tree)
		if !isTree {
			paths = append(paths, Path{key})
		}
		for _, below := range Leaves(child) {
			paths = append(paths, append(Path{key}, below...))
		}
	}
	return paths
}

// Remove deletes the values at the paths.
func Remove(t Tree, paths []Path) {
	for _, p := range paths {
		Visit(t, p, func(parent Tree, key string) { delete(parent, key) })
	}
}

// Pick returns a new tree that has only the values at the paths.
func Pick(t Tree, paths []Path) Tree {
	picked := Tree{}
	for _, p := range paths {
		for _, key := range matchingKeys(t, p[0]) {
			if len(p) == 1 {
				picked[key] = clone(t[key])
				continue
			}
			child, _ := t[key].(Tree)
			if below := Pick(child, []Path{p[1:]}); len(below) > 0 {
				earlier, _ := picked[key].(Tree)
				picked[key] = Overlay(earlier, below)
			}
		}
	}
	return picked
}

// Overlay returns a new tree with the values of all layers. A later layer's value replaces an earlier one's,
// unless both are trees.
func Overlay(layers ...Tree) Tree {
	merged := Tree{}
	for _, layer := range layers {
		for key, value := range layer {
			below, wasTree := merged[key].(Tree)
			above, isTree := value.(Tree)
			if wasTree && isTree {
				merged[key] = Overlay(below, above)
			} else {
				merged[key] = clone(value)
			}
		}
	}
	return merged
}

// Without returns a copy of t without the keys that have the same value in values.
func Without(t, values Tree) Tree {
	rest := Overlay(t)
	for key, value := range values {
		ours, isOursTree := rest[key].(Tree)
		theirs, isTheirsTree := value.(Tree)
		if isOursTree && isTheirsTree {
			rest[key] = Without(ours, theirs)
		} else if reflect.DeepEqual(rest[key], value) {
			delete(rest, key)
		}
	}
	return rest
}

// ApplyChanges returns a copy of target with the changes that turned before into after. Whatever else
// differs in target stays as it is.
func ApplyChanges(target, before, after Tree) Tree {
	merged := Overlay(target)
	for key := range before {
		if _, remains := after[key]; !remains {
			delete(merged, key)
		}
	}
	for key, value := range after {
		old, existed := before[key]
		if existed && reflect.DeepEqual(old, value) {
			continue
		}
		ours, isOursTree := merged[key].(Tree)
		theirs, isTheirsTree := value.(Tree)
		if isOursTree && isTheirsTree {
			oldTree, _ := old.(Tree)
			merged[key] = ApplyChanges(ours, oldTree, theirs)
		} else {
			merged[key] = clone(value)
		}
	}
	return merged
}

// MapStrings returns a copy of t in which f has replaced each key and each string.
func MapStrings(t Tree, f func(string) string) Tree {
	mapped := make(Tree, len(t))
	for key, value := range t {
		mapped[f(key)] = mapValue(value, f)
	}
	return mapped
}

func mapValue(value any, f func(string) string) any {
	switch v := value.(type) {
	case string:
		return f(v)
	case Tree:
		return MapStrings(v, f)
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = mapValue(item, f)
		}
		return list
	}
	return value
}

func clone(value any) any { return mapValue(value, func(text string) string { return text }) }
