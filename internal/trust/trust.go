// Package trust keeps a gateway from using a policy, or a file of secrets, that a sandbox could have changed.
//
// A [Store] records when each directory was writable by a sandbox, and what the files that gateways have read
// contained. A file is accepted if it has the content that was last accepted, or if the kernel's timestamps
// show that no sandbox wrote it or changed the path to it. Any other file is refused until a person has
// reviewed it.
//
// # Terms
//
//   - A share is a directory or file that a sandbox could write, and a run is the time in which it could.
//   - A content is accepted if it is known not to be a sandbox's work. It is trusted if a person has
//     approved it, which a policy needs if the user did not name it.
//   - The ledger is the store's JSON file, which holds the runs, the shares and a record of each file.
package trust

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// DefaultPolicy is the file that exeat run looks for in its working directory.
const DefaultPolicy = "policy.yaml"

// maxCopySize bounds the copy of a trusted policy. A larger policy is reviewed whole each time.
const maxCopySize = 256 << 10

// A Kind is what a file is read as. Trust in a file as one kind says nothing about the other.
type Kind string

// The kinds of file.
const (
	Policy Kind = "policy"
	// Secrets is a file from which a policy takes a field. The store keeps no copy of it.
	Secrets Kind = "secrets"
)

// ErrNotTrusted says that nobody has trusted the content that a file has now.
var ErrNotTrusted = errors.New("is not trusted")

// A ChangedError says that a sandbox could have changed a file.
type ChangedError struct{ Path string }

func (e *ChangedError) Error() string {
	path := safetext.Text(e.Path, maxShownPath)
	return fmt.Sprintf("a sandbox could have changed %s, so it is not used; review it with: exeat trust %s",
		path, safetext.Quote(path))
}

const maxShownPath = 4096

// A Store is a directory that any number of processes may use at once. No sandbox may see it.
type Store struct{ dir string }

// NewStore returns the store in dir, which is made when there is something to record.
func NewStore(dir string) Store { return Store{dir} }

// DirIn returns the usual directory of the store that belongs to a state directory.
func DirIn(state string) string { return filepath.Join(state, "trust") }

// Read returns the content of a file that the user named, or a [*ChangedError].
func (s Store) Read(kind Kind, path string) ([]byte, error) {
	f, err := readFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	if _, err := s.check(kind, path, f); err != nil {
		return nil, err
	}
	return f.data, nil
}

// Load is [Store.Read] for a policy. It parses the very bytes that were checked.
func (s Store) Load(path string) (*rules.File, error) {
	f, err := readFile(path, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	policy, problems := rules.Parse(path, f.data)
	// A first start that fails on its policy leaves no state behind.
	_, err = os.Lstat(s.dir)
	if problems != nil && errors.Is(err, os.ErrNotExist) {
		return nil, problems
	}
	if _, err := s.check(Policy, path, f); err != nil {
		return nil, err
	}
	return policy, problems
}

// ReadTrusted returns the content of a policy that the user did not name. It fails like
// [Store.Read], and with [ErrNotTrusted] unless that exact content was trusted.
func (s Store) ReadTrusted(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	f, err := readFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	trusted, err := s.check(Policy, path, f)
	if err != nil {
		return nil, err
	}
	if trusted != f.digest {
		return nil, fmt.Errorf("%s %w", path, ErrNotTrusted)
	}
	return f.data, nil
}

// IsChangedSinceTrusted reports whether a policy was trusted, and a sandbox may have changed or removed it since.
func (s Store) IsChangedSinceTrusted(path string) bool {
	r := s.findPolicy(path)
	return r != nil && r.Trusted != "" && !r.Refused.IsZero()
}

// LastTrusted returns the content that was last trusted for a policy, which need not exist any more.
// It is nil if the store has no copy.
func (s Store) LastTrusted(path string) []byte {
	r := s.findPolicy(path)
	if r == nil {
		return nil
	}
	return s.readCopy(r.Trusted)
}

// findPolicy returns the record of a policy, or nil if there is none or the ledger cannot be read. The calls
// that read the policy itself report such an error.
func (s Store) findPolicy(path string) *record {
	whole, err := absolute(path)
	if err != nil {
		return nil
	}
	l, err := s.load()
	if err != nil {
		return nil
	}
	return l.find(Policy, filepath.Clean(whole))
}

// check returns a [*ChangedError] unless the file is accepted, and otherwise the digest that was last
// trusted. Since the file was read first, the ledger has every run that began before its bytes were written.
func (s Store) check(kind Kind, path string, f *snapshot) (trusted string, err error) {
	isAccepted := false
	err = s.updateIfPossible(func(l *ledger) {
		r := l.observe(kind, f)
		isAccepted = r.Accepted == f.digest
		trusted = r.Trusted
		l.markUsed(r)
	})
	if err != nil {
		return "", err
	}
	if !isAccepted {
		return "", &ChangedError{Path: path}
	}
	return trusted, nil
}

// A Review is a file as it is shown to a person.
type Review struct {
	Kind    Kind
	Content []byte
	// Previous is the content that was last trusted. It is nil if the store has no copy.
	Previous []byte
	// IsTrusted says that there is nothing to decide.
	IsTrusted bool
	// IsChanged says that a sandbox could have changed the file.
	IsChanged bool

	file *snapshot
}

// Review reads a file for a person to decide on. The file counts as a policy, unless gateways
// have only ever taken secrets from it.
func (s Store) Review(path string) (*Review, error) {
	f, err := readFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	review := &Review{Kind: Policy, Content: f.data, file: f}
	err = s.updateIfPossible(func(l *ledger) {
		asPolicy := l.find(Policy, f.name)
		if l.find(Secrets, f.name) != nil && (asPolicy == nil || asPolicy.Used.IsZero()) {
			review.Kind = Secrets
		}
		r := l.observe(review.Kind, f)
		review.IsChanged = r.Accepted != f.digest
		review.IsTrusted = !review.IsChanged && r.Trusted == f.digest
		review.Previous = s.readCopy(r.Trusted)
	})
	return review, err
}

// Trust trusts the content that a review has shown, even if the file has changed since.
func (s Store) Trust(review *Review) error { return s.trust(review.Kind, review.file) }

// TrustWritten trusts the content that the caller has just written to a policy.
func (s Store) TrustWritten(path string, content []byte) error {
	f, err := readFile(path, maxFileSize)
	if err != nil {
		return err
	}
	if f.digest != digestOf(content) {
		return &ChangedError{Path: path}
	}
	return s.trust(Policy, f)
}

func (s Store) trust(kind Kind, f *snapshot) error {
	return s.update(func(l *ledger) error { return s.markTrusted(l, kind, f) })
}

// markTrusted records the file's content as trusted, and keeps a copy of a policy for the next review's diff.
func (s Store) markTrusted(l *ledger, kind Kind, f *snapshot) error {
	r := l.findOrAdd(kind, f.name)
	r.accept(f)
	r.Trusted = f.digest
	l.markUsed(r)
	s.removeUnusedCopies(l)
	if kind != Policy || len(f.data) > maxCopySize {
		return nil
	}
	if err := os.MkdirAll(s.copyPath(""), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(s.copyPath(f.digest), f.data, 0o600, renameio.WithTempDir(s.copyPath("")))
}

func (s Store) copyPath(digest string) string { return filepath.Join(s.dir, "copies", digest) }

// readCopy returns nil unless the store has the content with that digest.
func (s Store) readCopy(digest string) []byte {
	data, err := os.ReadFile(s.copyPath(digest))
	if err != nil || digestOf(data) != digest {
		return nil
	}
	return data
}

// removeUnusedCopies deletes the copies that no record refers to. After a failure, the next call tries again.
func (s Store) removeUnusedCopies(l *ledger) {
	entries, _ := os.ReadDir(s.copyPath(""))
	for _, entry := range entries {
		if !slices.ContainsFunc(l.Files, func(r *record) bool { return r.Trusted == entry.Name() }) {
			_ = os.Remove(s.copyPath(entry.Name()))
		}
	}
}

// FirstMentions returns up to limit of the paths that it has not returned before. It lets a
// notice about a file appear once.
func (s Store) FirstMentions(paths []string, limit int) (first []string) {
	if len(paths) == 0 {
		return nil
	}
	err := s.updateIfPossible(func(l *ledger) {
		for _, path := range paths {
			id := shortDigest(path)
			if len(first) < limit && !slices.Contains(l.Mentioned, id) {
				first = append(first, path)
				l.Mentioned = append(l.Mentioned, id)
				l.isDirty = true
			}
		}
	})
	if err != nil {
		slog.Debug("cannot tell which files were mentioned before", "error", err)
		return paths[:min(limit, len(paths))]
	}
	return first
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func shortDigest(path string) string { return digestOf([]byte(path))[:16] }

// now returns the time without a monotonic reading, since it is compared with the times of files.
func now() time.Time { return time.Now().UTC().Round(0) }
