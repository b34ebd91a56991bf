package trust

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/exeat/exeat/internal/statefile"
)

// This file has the ledger's format, and reads, writes and bounds it.

const (
	ledgerName    = "ledger.json"
	ledgerVersion = 1

	// Past these two bounds entries are merged, which can only make more files need a review.
	maxShares    = 128
	maxIntervals = 16
	// Past these three the least useful entries are dropped.
	maxRecords  = 512
	maxMentions = 1024
	maxMerged   = 1024
)

// A ledger is the content of a store's one JSON file.
type ledger struct {
	Version int `json:"version"`
	// Runs have not ended yet, or were killed.
	Runs   []*run    `json:"runs,omitempty"`
	Shares []*share  `json:"shares,omitempty"`
	Files  []*record `json:"files,omitempty"`
	// Mentioned has a short digest of each path that [Store.FirstMentions] returned, the oldest first.
	Mentioned []string `json:"mentioned,omitempty"`
	// Merged has a short digest of each path that still existed when its share was merged, the oldest first.
	Merged []string `json:"merged,omitempty"`

	isDirty bool
}

// A share is a directory or file that sandboxes could write.
type share struct {
	Path string `json:"path"`
	identity
	// Intervals are sorted, and do not overlap.
	Intervals []interval `json:"intervals,omitempty"`
}

// An interval holds every timestamp that a sandbox can have left.
type interval struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}

// A record is what is known about the file at one path.
type record struct {
	Kind Kind   `json:"kind"`
	Path string `json:"path"`
	// Target is Path without symbolic links.
	Target string `json:"target"`
	// Accepted is the digest of the last content that was no sandbox's work, or that was reviewed.
	Accepted string `json:"accepted,omitempty"`
	// Seen is when the file was last known to have that content.
	Seen time.Time `json:"seen,omitzero"`
	// Trusted is the digest of the last content that a person trusted.
	Trusted string `json:"trusted,omitempty"`
	// Refused is when the file was found to have a content that a sandbox could have given it.
	Refused time.Time `json:"refused,omitzero"`
	// Used is the day on which a gateway last asked for the file. It is zero for one that only looks like a policy.
	Used time.Time `json:"used,omitzero"`
}

func (r *record) accept(f *snapshot) {
	r.Accepted = f.digest
	r.Target = f.target()
	r.Seen = f.readAt
	r.Refused = time.Time{}
}

// markUsed notes that a gateway has asked for the file. It keeps only the day, which saves writes.
func (l *ledger) markUsed(r *record) {
	today := now().Truncate(24 * time.Hour)
	l.isDirty = l.isDirty || !r.Used.Equal(today)
	r.Used = today
}

func (l *ledger) find(kind Kind, path string) *record {
	for _, r := range l.Files {
		if r.Kind == kind && r.Path == path {
			return r
		}
	}
	return nil
}

func (l *ledger) findOrAdd(kind Kind, path string) *record {
	r := l.find(kind, path)
	if r == nil {
		r = &record{Kind: kind, Path: path}
		l.Files = append(l.Files, r)
	}
	return r
}

func (s Store) ledgerPath() string { return filepath.Join(s.dir, ledgerName) }

// update changes the ledger durably, under the store's lock.
func (s Store) update(change func(*ledger) error) error {
	lock, err := s.lock()
	if err != nil {
		return s.writeError(err)
	}
	defer lock.Close()
	l, err := s.load()
	if err != nil {
		return err
	}
	if err := change(l); err != nil {
		return s.writeError(err)
	}
	return s.writeError(s.save(l))
}

// updateIfPossible is like update, for a decision that holds whether or not it is stored. A gateway can then
// read its policies on a disk that is full or read-only.
func (s Store) updateIfPossible(change func(*ledger)) error {
	lock, lockErr := s.lock()
	if lockErr == nil {
		defer lock.Close()
	}
	l, err := s.load()
	if err != nil {
		return err
	}
	change(l)
	if !l.isDirty {
		return nil
	}
	err = lockErr
	if err == nil {
		err = s.save(l)
	}
	if err != nil {
		slog.Debug("cannot update the record of trusted policies", "error", err)
	}
	return nil
}

func (s Store) writeError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write the record of trusted policies: %w; "+
		"give --state a directory that you can write", err)
}

// lock creates the store's directory, and waits for its exclusive lock.
func (s Store) lock() (*flock.Flock, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(s.dir, "lock"))
	return lock, lock.Lock()
}

// load reads the ledger, and ends the runs in it that were killed.
func (s Store) load() (*ledger, error) {
	path := s.ledgerPath()
	data, err := os.ReadFile(path)
	// Where the store cannot even be a directory, no run has ever begun.
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return &ledger{Version: ledgerVersion}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell what sandboxes could have changed: %w", err)
	}
	l := new(ledger)
	err = json.Unmarshal(data, l)
	if l.Version > ledgerVersion {
		return nil, fmt.Errorf("%s has version %d, which this Exeat cannot read; upgrade", path, l.Version)
	}
	hasNull := slices.Contains(l.Runs, nil) || slices.Contains(l.Shares, nil) || slices.Contains(l.Files, nil)
	if err != nil || l.Version != ledgerVersion || hasNull {
		return nil, fmt.Errorf("%s is damaged, so nothing says what sandboxes could have changed; "+
			"read your policies, then remove that file", path)
	}
	s.endKilledRuns(l)
	return l, nil
}

// save replaces the ledger's file atomically and durably. The caller holds the store's lock.
func (s Store) save(l *ledger) error {
	l.trim()
	data, err := json.Marshal(l)
	if err != nil {
		return err
	}
	s.removeUnfinishedLedgers()
	if err := renameio.WriteFile(s.ledgerPath(), append(data, '\n'), 0o600, renameio.WithTempDir(s.dir)); err != nil {
		return err
	}
	return statefile.Sync(s.dir)
}

// removeUnfinishedLedgers deletes the temporary files that a crash during save has left, so that they cannot
// pile up. The caller holds the store's lock. After a failure, the next save tries again.
func (s Store) removeUnfinishedLedgers() {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "."+ledgerName) {
			_ = os.Remove(filepath.Join(s.dir, entry.Name()))
		}
	}
}

// addShare records that a path was writable during some intervals.
func (l *ledger) addShare(added share) {
	i := slices.IndexFunc(l.Shares, func(s *share) bool { return s.Path == added.Path && s.identity == added.identity })
	if i >= 0 {
		added.Intervals = slices.Concat(l.Shares[i].Intervals, added.Intervals)
		l.Shares = slices.Delete(l.Shares, i, i+1)
	}
	added.Intervals = mergeIntervals(added.Intervals)
	l.Shares = append(l.Shares, &added)
}

// mergeIntervals joins those that overlap, and then the oldest until few enough are left.
func mergeIntervals(all []interval) (merged []interval) {
	slices.SortFunc(all, func(a, b interval) int { return a.Start.Compare(b.Start) })
	for _, next := range all {
		last := len(merged) - 1
		if last < 0 || next.Start.After(merged[last].End) {
			merged = append(merged, next)
		} else if next.End.After(merged[last].End) {
			merged[last].End = next.End
		}
	}
	if excess := len(merged) - maxIntervals; excess > 0 {
		merged[excess].Start = merged[0].Start
		merged = merged[excess:]
	}
	return merged
}

// trim keeps the ledger within its bounds.
func (l *ledger) trim() {
	for len(l.Shares) > maxShares {
		l.mergeClosestShares()
	}
	if len(l.Files) > maxRecords {
		slices.SortStableFunc(l.Files, compareByWorth)
		l.Files = l.Files[:maxRecords]
	}
	l.Mentioned = l.Mentioned[max(0, len(l.Mentioned)-maxMentions):]
	l.Merged = l.Merged[max(0, len(l.Merged)-maxMerged):]
}

// compareByWorth orders records by rank, and then by how recently they were used and seen.
func compareByWorth(a, b *record) int {
	if order := b.rank() - a.rank(); order != 0 {
		return order
	}
	if order := b.Used.Compare(a.Used); order != 0 {
		return order
	}
	return b.Seen.Compare(a.Seen)
}

// rank is higher for a record that is more worth keeping. A sandbox can add only records of files
// that were never used, and those push out no others.
func (r *record) rank() (rank int) {
	if !r.Used.IsZero() {
		rank += 2
	}
	if !r.Refused.IsZero() || r.Trusted != "" {
		rank++
	}
	return rank
}

// mergeClosestShares replaces two of the shares that were used longest ago with the directory that
// holds both. It picks the pair for which that directory is deepest.
func (l *ledger) mergeClosestShares() {
	old := slices.Clone(l.Shares[:len(l.Shares)/2])
	slices.SortFunc(old, func(a, b *share) int { return cmp.Compare(a.Path, b.Path) })
	var pair []*share
	common := ""
	for i := range len(old) - 1 {
		dir := old[i].Path
		for !within(old[i+1].Path, dir) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		if len(dir) > len(common) {
			common = dir
			pair = old[i : i+2]
		}
	}
	l.Shares = slices.DeleteFunc(l.Shares, func(s *share) bool { return slices.Contains(pair, s) })
	for _, s := range pair {
		id := shortDigest(s.Path)
		if _, err := os.Lstat(s.Path); err == nil && !slices.Contains(l.Merged, id) {
			l.Merged = append(l.Merged, id)
		}
	}
	intervals := slices.Concat(pair[0].Intervals, pair[1].Intervals)
	l.addShare(share{Path: common, identity: identityOf(common), Intervals: intervals})
}
