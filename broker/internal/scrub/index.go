package scrub

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"math"
	"slices"
	"sync"
)

// An index finds many patterns in one pass. It looks at four bytes in every
// stride, which is short enough that no pattern can lie between two looks.
type index struct {
	patterns [][]byte
	shortest int
	stride   int
	maybe    *filter
	places   []place // by gram
	// folded finds the patterns in lower case.
	folded func() *index
	// keys, if set, also finds the well-known shapes of keys.
	keys *keyFinder
}

const (
	gramSize   = 4
	maxStride  = 24
	filterBits = 16
)

// A place is where in a pattern four bytes occur.
type place struct{ gram, pattern, offset uint32 }

// A filter has a bit for the slot of each gram.
type filter [1 << filterBits / 64]uint64

func slot(gram uint32) uint16 { return uint16(gram * 0x9e3779b1 >> (32 - filterBits)) }

func newIndex(patterns [][]byte) *index {
	x := &index{patterns: patterns, shortest: math.MaxInt, maybe: new(filter)}
	for _, pattern := range patterns {
		x.shortest = min(x.shortest, len(pattern))
	}
	x.stride = min(maxStride, x.shortest-gramSize+1)
	x.folded = sync.OnceValue(func() *index { return newIndex(lowerCase(patterns)) })
	x.places = make([]place, 0, len(patterns)*x.stride)
	for i, pattern := range patterns {
		for offset := range x.stride {
			gram := binary.LittleEndian.Uint32(pattern[offset:])
			x.maybe[slot(gram)/64] |= 1 << (slot(gram) % 64)
			x.places = append(x.places, place{gram, uint32(i), uint32(offset)})
		}
	}
	slices.SortFunc(x.places, func(a, b place) int { return cmp.Compare(a.gram, b.gram) })
	return x
}

func lowerCase(patterns [][]byte) (lower [][]byte) {
	for _, pattern := range patterns {
		// A few letters are shorter in lower case.
		if pattern = bytes.ToLower(pattern); len(pattern) >= gramSize {
			lower = append(lower, pattern)
		}
	}
	return lower
}

func (x *index) has(data []byte) bool {
	if len(data) < x.shortest && x.keys == nil {
		return false
	}
	for range x.matches(data) {
		return true
	}
	return false
}

func (x *index) placesOf(gram uint32) []place {
	from, _ := slices.BinarySearchFunc(x.places, gram, func(p place, gram uint32) int { return cmp.Compare(p.gram, gram) })
	to := from
	for to < len(x.places) && x.places[to].gram == gram {
		to++
	}
	return x.places[from:to]
}

// matches yields the start and end of each, overlapping ones too.
func (x *index) matches(data []byte) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for i := x.next(data, 0); i >= 0; i = x.next(data, i+x.stride) {
			for _, p := range x.placesOf(binary.LittleEndian.Uint32(data[i:])) {
				start, pattern := i-int(p.offset), x.patterns[p.pattern]
				if start >= 0 && bytes.HasPrefix(data[start:], pattern) && !yield(start, start+len(pattern)) {
					return
				}
			}
		}
		if x.keys != nil {
			x.keys.find(data, yield)
		}
	}
}

func (x *index) next(data []byte, from int) int {
	for i, stride, maybe := from, x.stride, x.maybe; i+gramSize <= len(data); i += stride {
		if s := slot(binary.LittleEndian.Uint32(data[i:])); maybe[s/64]&(1<<(s%64)) != 0 {
			return i
		}
	}
	return -1
}

// undecided is the length of the longest end of data that could begin a match.
func (x *index) undecided(data []byte) (longest int) {
	for _, pattern := range x.patterns {
		for tail := data[max(0, len(data)-len(pattern)+1):]; len(tail) > longest; tail = tail[1:] {
			i := bytes.IndexByte(tail, pattern[0])
			if i < 0 {
				break
			}
			if tail = tail[i:]; bytes.HasPrefix(pattern, tail) {
				longest = max(longest, len(tail))
			}
		}
	}
	if x.keys != nil {
		longest = max(longest, x.keys.undecided(data))
	}
	return longest
}
