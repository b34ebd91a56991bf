package learn

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	// maxSegments is the depth of a path that is still learnt.
	maxSegments = 32
	// manySiblings names in one place of the paths that were read become a *.
	manySiblings = 10
)

// ids match a whole segment. What their two groups hold stays, around a *.
var ids = regexp.MustCompile(`^([a-z][a-z0-9]{1,9}[_:])?(?:\d+|[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:xdigit:]]{12,}|[A-Za-z0-9]{20,})(\.[a-z]{2,5}(?:\.[a-z]{2,3})?)?$`)

// foldID returns a segment with its id as *, or as it is if it has none.
func foldID(segment string) string {
	if !strings.ContainsAny(segment, "0123456789") {
		return segment
	}
	if parts := ids.FindStringSubmatch(segment); parts != nil {
		return parts[1] + "*" + parts[2]
	}
	return segment
}

// literalSegments spells a path so that a rule takes nothing in it for a wildcard, a
// parameter or another word. It is false for one that servers read in different ways.
func literalSegments(path string) (segments []string, ok bool) {
	decoded, err := url.PathUnescape(path)
	if err != nil || !strings.HasPrefix(path, "/") || strings.Count(path, "/") > maxSegments ||
		strings.ContainsAny(decoded, ";\\\x00") || strings.Contains(decoded, "//") || strings.Contains(decoded+"/", "/./") || strings.Contains(decoded+"/", "/../") {
		return nil, false
	}
	var out strings.Builder
	for _, c := range []byte(path[1:]) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("/-._~%@+=:,!()", c) >= 0 {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "%%%02X", c)
		}
	}
	return strings.Split(out.String(), "/"), true
}

// mayFold is false for a segment that a * does not match in every reading.
func mayFold(segment string) bool {
	return segment != "" && !strings.Contains(segment, "%2F") && !strings.Contains(segment, "%2f")
}

// foldSiblings puts a * wherever many names stand at depth or below, in paths that agree above it.
func foldSiblings(paths [][]string, depth int) {
	groups := map[string][][]string{}
	for _, path := range paths {
		if len(path) > depth {
			groups[path[depth]] = append(groups[path[depth]], path)
		}
	}
	var names []string
	for name := range groups {
		if mayFold(name) {
			names = append(names, name)
		}
	}
	if len(names) >= manySiblings {
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "*" }) {
			for _, path := range groups[name] {
				path[depth] = "*"
			}
			groups["*"] = append(groups["*"], groups[name]...)
			delete(groups, name)
		}
	}
	for _, group := range groups {
		foldSiblings(group, depth+1)
	}
}
