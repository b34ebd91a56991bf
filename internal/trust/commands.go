package trust

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/exeat/exeat/rules"
)

// This file decides which policies may have a program run outside the sandbox, and from where.

// LoadToRun is [Store.Load] for a policy whose commands will be run. If it has any, it must be trusted, or the
// error wraps [ErrNotTrusted]. To name a file is no sign of having read it.
func (s Store) LoadToRun(path string) (*rules.File, error) {
	policy, err := s.Load(path)
	if err != nil || len(policy.Commands()) == 0 {
		return policy, err
	}
	data, err := s.ReadTrusted(path)
	if err != nil {
		return nil, fmt.Errorf("the policy runs a program outside the sandbox (%s), and %w", policy.Commands()[0], err)
	}
	// The file may have changed between the two reads.
	return rules.Parse(path, data)
}

func runsCommands(path string, data []byte) bool {
	policy, err := rules.Parse(path, data)
	return err == nil && len(policy.Commands()) > 0
}

// WritableCheck returns a function that reports whether a sandbox can or could write what an absolute path leads
// to, or any directory or link on the way. It counts the sandboxes in the ledger, and one that is about to get the
// given paths. It also counts a working tree into which git would check out their commits. Unlike for a policy, an
// old timestamp is no excuse: a program loads the files around it.
func (s Store) WritableCheck(writable []string) (func(path string) bool, error) {
	l, err := s.load()
	if err != nil {
		return nil, err
	}
	store, _ := absolute(s.dir)
	store, _ = filepath.EvalSymlinks(store) // It is empty if no sandbox has run yet.
	// No sandbox sees the store, so a share that holds it only stands for others that were merged.
	shares := slices.DeleteFunc(l.sharesAndRuns(), func(s *share) bool { return within(store, s.Path) })
	for _, path := range writable {
		path, _ = absolute(path)
		if target, err := filepath.EvalSymlinks(path); err == nil {
			shares = append(shares, &share{Path: target, identity: identityOf(target)})
		}
	}
	isShared := func(step lookup) bool {
		wasMerged := !within(store, step.path) && slices.Contains(l.Merged, shortDigest(step.path))
		return wasMerged || slices.ContainsFunc(shares, func(s *share) bool { return s.isStill(step.inode) })
	}
	hasSharedRepository := func(step lookup) bool {
		return !step.isLink && slices.ContainsFunc(trace(repositoryOf(step.path)), isShared)
	}
	return func(path string) bool {
		steps := trace(path)
		if slices.ContainsFunc(steps, isShared) || slices.ContainsFunc(steps, hasSharedRepository) {
			return true
		}
		// Timestamps decide for a share that is forgotten, and for a file that may have a hard link in a share.
		info, err := os.Stat(path)
		isFile := err == nil && info.Mode().IsRegular()
		return isFile && l.couldHaveChanged(&snapshot{steps: steps, isTraced: len(steps) > 0}, time.Time{})
	}, nil
}

// isStill is [share.is], but not for a later directory that has only got the share's inode number.
func (s *share) isStill(i inode) bool {
	last := len(s.Intervals) - 1
	isLater := last >= 0 && i.isCreatedAfter(s.Intervals[last])
	return i.path == s.Path || (i.id == s.identity && !isLater)
}
