package trust

import (
	"path/filepath"
	"strings"
)

// A Copy is the content that was last trusted for a policy, which need not exist any more.
type Copy struct {
	Path    string
	Content []byte
}

// LastTrustedAbove returns a copy of the [DefaultPolicy] of a directory, and of each directory above it, that was
// ever trusted. dir must be a real path.
func (s Store) LastTrustedAbove(dir string) ([]Copy, error) {
	l, err := s.load()
	if err != nil {
		return nil, err
	}
	var copies []Copy
	for _, r := range l.Files {
		parent, name := filepath.Split(r.Path)
		if r.Kind != Policy || name != DefaultPolicy || !strings.HasPrefix(dir+"/", parent) {
			continue
		}
		if content := s.readCopy(r.Trusted); content != nil {
			copies = append(copies, Copy{Path: r.Path, Content: content})
		}
	}
	return copies, nil
}
