package scrub

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// An index finds many patterns in one pass. It looks at four bytes in every
// stride, which is short enough that no pattern can lie between two looks.
type index struct {
	patterns [][]byte
	stride   int
	maybe    [1 << filterBits]bool
	places   map[uint32][]place
	// keys, if set, also finds the well-known shapes of keys.
	keys *keyFinder
}

const (
	gramSize   = 4
	maxStride  = 24
	filterBits = 16
)

// A place is where in a pattern four bytes occur.
type place struct {
	pattern []byte
	offset  int
}

func slot(gram uint32) uint16 { return uint16(gram * 0x9e3779b1 >> (32 - filterBits)) }

func newIndex(patterns [][]byte) *index {
	x := &index{patterns: patterns, stride: maxStride, places: map[uint32][]place{}}
	for _, pattern := range patterns {
		x.stride = min(x.stride, len(pattern)-gramSize+1)
	}
	for _, pattern := range patterns {
		for offset := range x.stride {
			gram := binary.LittleEndian.Uint32(pattern[offset:])
			x.maybe[slot(gram)], x.places[gram] = true, append(x.places[gram], place{pattern, offset})
		}
	}
	return x
}

// matches yields the start and end of each, overlapping ones too.
func (x *index) matches(data []byte) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for i := x.next(data, 0); i >= 0; i = x.next(data, i+x.stride) {
			for _, p := range x.places[binary.LittleEndian.Uint32(data[i:])] {
				if start := i - p.offset; start >= 0 && bytes.HasPrefix(data[start:], p.pattern) && !yield(start, start+len(p.pattern)) {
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
	for i, stride := from, x.stride; i+gramSize <= len(data); i += stride {
		if x.maybe[slot(binary.LittleEndian.Uint32(data[i:]))] {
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
