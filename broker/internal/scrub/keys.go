package scrub

import (
	"encoding/binary"
	"slices"
	"strings"
)

// A shape is how a maker's keys start, and how many characters follow at least.
type shape struct {
	start    string
	alphabet string
	length   int
}

const (
	upper   = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	alnum   = upper + "abcdefghijklmnopqrstuvwxyz"
	urlSafe = alnum + "_-"
	// maxShape is more than any start and length together.
	maxShape = 64
)

var shapes = []shape{
	{"AKIA", upper, 16}, {"ASIA", upper, 16}, // AWS
	{"ghp_", alnum, 36}, {"gho_", alnum, 36}, {"ghu_", alnum, 36}, {"ghs_", alnum, 36}, {"ghr_", alnum, 36}, {"github_pat_", urlSafe, 40},
	{"glpat-", urlSafe, 20},
	{"sk-ant-", urlSafe, 40}, {"sk-proj-", urlSafe, 40}, {"sk-svcacct-", urlSafe, 40},
	{"AIza", urlSafe, 35},                            // Google
	{"sk_live_", alnum, 24}, {"rk_live_", alnum, 24}, // Stripe
	{"xoxb-", urlSafe, 40}, {"xoxp-", urlSafe, 40}, // Slack
	{"npm_", alnum, 36}, {"pypi-AgE", urlSafe, 40}, {"hf_", alnum, 34}, {"hvs.", urlSafe, 24},
	// The end of the first line of a PEM key, plain and in a form.
	{"PRIVATE KEY-----", "", 0}, {"PRIVATE KEY BLOCK-----", "", 0}, {"PRIVATE+KEY-----", "", 0}, {"PRIVATE%20KEY-----", "", 0},
}

// A keyFinder finds keys by their shape, but for the placeholders that imitate one.
type keyFinder struct{ ours []string }

func (s shape) follows(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return strings.IndexByte(s.alphabet, c) < 0 })
}

// startsShape is indexed by two bytes.
var startsShape = func() (table [1 << 16]bool) {
	for _, s := range shapes {
		table[binary.LittleEndian.Uint16([]byte(s.start))] = true
	}
	return table
}()

func (k *keyFinder) find(data []byte, yield func(start, end int) bool) {
	for i := 0; i+1 < len(data); i++ {
		if !startsShape[binary.LittleEndian.Uint16(data[i:])] {
			continue
		}
		if end := k.keyAt(data, i); end > 0 {
			if !yield(i, end) {
				return
			}
			i = end - 1
		}
	}
}

// keyAt returns where a key that begins at start ends, or zero.
func (k *keyFinder) keyAt(data []byte, start int) int {
	for _, s := range shapes {
		from := start + len(s.start)
		end := from + s.length
		if end > len(data) || data[start] != s.start[0] || string(data[start:from]) != s.start || !s.follows(data[from:end]) || inWord(data, start) && s.length > 0 ||
			slices.ContainsFunc(k.ours, func(ours string) bool { return strings.HasPrefix(ours, string(data[start:end])) }) {
			continue
		}
		for end < len(data) && s.follows(data[end:end+1]) {
			end++
		}
		return end
	}
	return 0
}

// inWord keeps base64 from matching by chance. An escape such as \n or %3D ends a word.
func inWord(data []byte, i int) bool {
	return i > 0 && strings.IndexByte(alnum, data[i-1]) >= 0 && (i < 2 || data[i-2] != '\\') && (i < 3 || data[i-3] != '%')
}

func (k *keyFinder) undecided(data []byte) int {
	for tail := data[max(0, len(data)-maxShape):]; len(tail) > 0; tail = tail[1:] {
		for _, s := range shapes {
			n := min(len(tail), len(s.start))
			if len(tail) < len(s.start)+s.length && string(tail[:n]) == s.start[:n] && s.follows(tail[n:]) {
				return len(tail)
			}
		}
	}
	return 0
}
