package scrub

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"
)

// An index finds many patterns in one pass, and takes more at a cost that does not depend on
// how many it has. A pattern is one encoding of a secret, without its separators.
//
// The search samples the text: at every stride it looks the next four bytes, a gram, up in a
// filter that holds the grams at the start of each pattern. The stride is short enough that no
// pattern lies between two samples. Only near a hit does it compare the text with the patterns.
type index struct {
	patterns trie[pattern]
	grams    gramFilter
	stride   int
	shortest int
	longest  int
	holdback holdback
	// absentBits is nonASCIIBits while all patterns are ASCII, and zero afterwards. Separators
	// are ASCII too, so a sample that has one of these bits in its first four bytes is not a hit.
	absentBits uint32
}

// A pattern describes one encoding of a secret. Its text is its key in the trie.
type pattern struct {
	// name is that of the secret.
	name string
	// exact, if set, is the one spelling that matches. Any other pattern matches in either
	// letter case, but a short one would then match ordinary words.
	exact string
	// isWeak is the opposite of [IsStrong].
	isWeak bool
	// before and after are the separators at the secret's two ends. A search ignores
	// them, but a match takes them in where the text has them.
	before, after string
}

const (
	gramSize  = 4
	maxStride = 28
	// indexedBytes is how much of each pattern gives grams. With two strides, a sample that lands
	// inside a long separator, and so reads a false gram, is made up for by the next.
	indexedBytes = 2*maxStride + gramSize
	// minPattern is the shortest pattern that leaves a stride of one.
	minPattern = gramSize + 1
	// nonASCIIBits has the high bit of each byte of a gram.
	nonASCIIBits = 0x80808080
)

func newIndex() *index { return &index{stride: maxStride, absentBits: nonASCIIBits} }

// add indexes every encoding of a secret.
func (x *index) add(secret Secret) {
	for _, part := range secretParts(withoutPEMHeader(secret.Value)) {
		if len(part) < MinLength {
			continue
		}
		part = part[max(0, len(part)-maxSearched):]
		p := pattern{name: secret.Name, isWeak: !IsStrong(part)}
		x.addForms(p, len(part), commonEncodings(part))
		if len(part) > longSecret {
			part = part[len(part)-longSecretEnd:]
			x.addForms(p, len(part), commonEncodings(part))
		}
		x.addForms(p, len(part), rareEncodings(part))
		for _, piece := range dumpedPieces(part) {
			x.addPattern(p, []byte(piece))
		}
	}
}

// edgeSeparators are those that a random password may begin or end with.
const edgeSeparators = "-:,="

// addForms indexes the encodings of a text that has the given length.
func (x *index) addForms(p pattern, length int, forms []string) {
	slices.Sort(forms)
	for _, form := range slices.Compact(forms) {
		key := withoutSeparators([]byte(form))
		if len(key) < minPattern {
			continue
		}
		p.before = form[:len(form)-len(strings.TrimLeft(form, edgeSeparators))]
		p.after = form[len(strings.TrimRight(form, edgeSeparators)):]
		p.exact = ""
		if p.isWeak && len(key) < StrongLength {
			p.exact = string(key)
		}
		for i, c := range key {
			key[i] = lower(c)
		}
		x.addPattern(p, key)
		x.holdback.add(key, length, p.isWeak)
	}
}

// addPattern indexes a pattern that is in lower case. It adds no holdback anchor, so no stream waits for the rest
// of this pattern.
func (x *index) addPattern(p pattern, key []byte) {
	node := x.patterns.insert(string(key))
	if slices.Contains(node.values, p) {
		return
	}
	node.values = append(node.values, p)
	x.grams.addAll(key[:min(len(key), indexedBytes)])
	if slices.Max(key) >= utf8.RuneSelf {
		x.absentBits = 0
	}
	x.holdback.starts.add(key)
	// A sample may pass over a pattern's first byte, taking it for part of an escape.
	x.stride = min(x.stride, len(key)-gramSize)
	x.longest = max(x.longest, len(key))
	if x.shortest == 0 || len(key) < x.shortest {
		x.shortest = len(key)
	}
}

// reach is the most bytes of text that one match takes up, with its separators.
func (x *index) reach() int {
	const indentation = 256
	return 2*x.longest + indentation
}

// A query says which patterns a search is for.
type query struct {
	strongOnly bool
	// anyCase is for text whose letter case has been lost.
	anyCase bool
}

func (q query) accepts(p pattern, text []byte) bool {
	if p.isWeak && q.strongOnly {
		return false
	}
	return p.exact == "" || q.anyCase || string(withoutSeparators(text)) == p.exact
}

// A match is where a text holds a secret.
type match struct {
	start, end int
	name       string
}

// find calls yield with the longest match at each start, until it returns false.
func (x *index) find(data []byte, q query, yield func(match) bool) {
	if x.shortest == 0 || len(data) < x.shortest {
		return
	}
	// Every start before this one has been compared, which keeps the work linear.
	start := 0
	for hit := x.nextHit(data, 0); hit >= 0; hit = x.nextHit(data, hit+x.stride) {
		for start = earliestStart(data, start, hit); start <= hit; start++ {
			m := x.matchAt(data, start, q)
			if m.end > 0 && !yield(m) {
				return
			}
		}
	}
}

// earliestStart returns how far before a hit a pattern can begin, but no less than floor.
func earliestStart(data []byte, floor, hit int) int {
	start := hit
	for left := indexedBytes + 2*maxSeparator; start > floor && left > 0; {
		start--
		isEscaped := start > 0 && data[start-1] == '\\'
		if separatorFlags[data[start]] == 0 && !isEscaped {
			left--
		}
	}
	return max(start, floor)
}

// matchAt returns the longest match that begins at start, or one with no end.
func (x *index) matchAt(data []byte, start int, q query) (longest match) {
	if !x.holdback.starts.has(data, start) {
		return longest
	}
	text := data[start:min(len(data), start+x.reach())]
	x.patterns.walk(text, func(p pattern, end int) {
		if !q.accepts(p, text[:end]) {
			return
		}
		found := match{start, start + end, p.name}
		if bytes.HasSuffix(data[:start], []byte(p.before)) {
			found.start -= len(p.before)
		}
		if bytes.HasPrefix(text[end:], []byte(p.after)) {
			found.end += len(p.after)
		}
		if found.end-found.start >= longest.end-longest.start {
			longest = found
		}
	})
	return longest
}

// A gramFilter is a Bloom filter of grams in either letter case. It doubles as it fills.
type gramFilter struct {
	bits gramBits
	// texts are what the grams came from, to fill a larger filter with.
	texts [][]byte
	count int
}

const (
	minFilterWords = 1 << 10
	gramsPerWord   = 2
)

func (f *gramFilter) addAll(text []byte) {
	f.texts = append(f.texts, bytes.Clone(text))
	f.count += len(text)
	if f.count <= gramsPerWord*len(f.bits) {
		f.bits.addAll(text)
		return
	}
	f.bits = make(gramBits, max(minFilterWords, 2*len(f.bits)))
	for _, text := range f.texts {
		f.bits.addAll(text)
	}
}

// gramBits has three bits of one word for each gram. Its length is a power of two.
type gramBits []uint64

func (b gramBits) locate(gram uint32) (word int, mask uint64) {
	const eitherCase, golden = 0x20202020, 0x9e3779b97f4a7c15
	hash := uint64(gram|eitherCase) * golden
	return int(hash>>24) & (len(b) - 1), 1<<(hash>>58) | 1<<(hash>>52&63) | 1<<(hash>>46&63)
}

func (b gramBits) addAll(text []byte) {
	for i := 0; i+gramSize <= len(text); i++ {
		word, mask := b.locate(binary.LittleEndian.Uint32(text[i:]))
		b[word] |= mask
	}
}

func (b gramBits) has(gram uint32) bool {
	word, mask := b.locate(gram)
	return b[word]&mask == mask
}
