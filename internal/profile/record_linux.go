package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/exeat/exeat/internal/profile/tree"
)

// This file stores what profiles remember of a project. The record lies beside the project's kept home, where no
// sandbox sees it. Its values go only into later sandboxes of that project.

const (
	recordVersion = 1
	// maxChoicesSize bounds what is kept of one settings file.
	maxChoicesSize = 256 << 10
)

// A record's maps are keyed by paths in the home. Each text is in the format of its file.
type record struct {
	Version int `json:"version"`
	// Choices has the kept keys of each settings file.
	Choices map[string]choices `json:"choices"`
	// Outside has the values that were last merged into each settings file of the kept home.
	Outside map[string]string `json:"outside"`
	// Copies has, for each profile, the digests of the files that it last copied into the kept home.
	Copies map[string]map[string]string `json:"copies"`
}

// choices has the kept keys as they last were outside, and as they are with the changes that runs have made.
type choices struct {
	Outside string `json:"outside"`
	Inside  string `json:"inside"`
}

func newRecord() *record {
	return &record{
		Version: recordVersion,
		Choices: map[string]choices{},
		Outside: map[string]string{},
		Copies:  map[string]map[string]string{},
	}
}

func loadRecord(path string) (*record, error) {
	r := newRecord()
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return r, nil
	}
	if err != nil {
		return nil, err
	}
	r.Version = 0
	err = json.Unmarshal(data, r)
	if r.Version > recordVersion {
		return nil, fmt.Errorf("%s has version %d, which this Exeat cannot read; upgrade", path, r.Version)
	}
	if err != nil || r.Version != recordVersion || r.Choices == nil || r.Outside == nil || r.Copies == nil {
		return nil, fmt.Errorf("%s is damaged; remove it", path)
	}
	return r, nil
}

// updateRecord changes the project's record under its lock. If that cannot be read, change gets an empty one, which
// is not saved.
func (s *Session) updateRecord(change func(*record)) {
	path := s.KeptHome + ".json"
	lock := flock.New(s.KeptHome + ".lock")
	defer lock.Close()
	var r *record
	err := lock.Lock()
	if err == nil {
		r, err = loadRecord(path)
	}
	if err != nil {
		change(newRecord())
	} else {
		err = r.changeAndSave(path, change)
	}
	if err != nil {
		s.Notice("the choices that you make in the command are not kept: " + err.Error())
	}
}

func (r *record) changeAndSave(path string, change func(*record)) error {
	before, _ := json.Marshal(r) // A record has only strings and a number.
	change(r)
	after, _ := json.Marshal(r)
	if bytes.Equal(before, after) {
		return nil
	}
	return renameio.WriteFile(path, after, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// applyChoices returns the values from outside with the project's choices. A value that has changed outside since
// the last run replaces the choice.
func (r *record) applyChoices(f *settingsFile, outside tree.Tree) tree.Tree {
	stored := r.Choices[f.Path]
	current := tree.Pick(outside, f.Keep)
	if f.isSkipped {
		// The user has not removed the values of a file that cannot be read.
		current = tree.Overlay(f.decode(stored.Outside), current)
	}
	inside := tree.ApplyChanges(f.decode(stored.Inside), f.decode(stored.Outside), current)
	// The profile may keep fewer keys than it did.
	inside = tree.Pick(inside, f.Keep)
	if len(f.Keep) > 0 {
		r.Choices[f.Path] = choices{Outside: f.encode(current), Inside: f.encode(inside)}
	}
	merged := tree.Overlay(outside)
	tree.Remove(merged, f.Keep)
	return tree.Overlay(merged, inside)
}

// addChoices records how the file that a run has left differs from the one that it was given.
func (r *record) addChoices(f *settingsFile, left tree.Tree) {
	stored := r.Choices[f.Path]
	inside := tree.ApplyChanges(f.decode(stored.Inside), tree.Pick(f.given, f.Keep), tree.Pick(left, f.Keep))
	stored.Inside = f.encode(inside)
	if len(stored.Inside) <= maxChoicesSize {
		r.Choices[f.Path] = stored
	}
}

// applyToKeptFile returns a kept home's file with what has changed outside since the last run.
func (r *record) applyToKeptFile(f *settingsFile, kept, outside tree.Tree) tree.Tree {
	merged := tree.ApplyChanges(kept, f.decode(r.Outside[f.Path]), outside)
	r.Outside[f.Path] = f.encode(outside)
	return merged
}

// decode reads a text of the record. One that cannot be read counts as empty.
func (f *settingsFile) decode(text string) tree.Tree {
	t, _ := f.Format.Decode([]byte(text))
	return t
}

func (f *settingsFile) encode(t tree.Tree) string {
	data, _ := f.Format.Encode(t) // The tree was decoded from that format.
	return string(data)
}
