package source

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const lockPoll = 20 * time.Millisecond

// A rotation knows the newest of a line of refresh tokens. A server that rotates
// them takes a second use of one for theft, so tasks and processes take turns at
// one file. Without a path the line is this task's alone.
type rotation struct {
	path string
	// held is the newest, while the file does not have it.
	held *successor
}

// A successor stands in for the token whose digest is first. Once the operator
// stores another, it is passed over.
type successor struct {
	first string
	token Secret
}

func digestOf(s Secret) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(s.Reveal()))) }

// check finds a file that cannot be used before a token is spent.
func (r *rotation) check(remember func(Secret)) error {
	if r.path == "" {
		return nil
	}
	// A sandbox is kept only from files that are there when it starts.
	if info, err := os.Lstat(r.path); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("keep: %s is not a plain file; create it, empty, outside the sandbox's directories", r.path)
	}
	probe, err := r.draft()
	if err != nil {
		return fmt.Errorf("keep: %w; name a file in a directory that the gateway can write to", err)
	}
	_, _ = probe.Close(), os.Remove(probe.Name())
	kept, err := r.read()
	if kept != nil {
		remember(kept.token)
	}
	return err
}

func (r *rotation) draft() (*os.File, error) {
	return os.CreateTemp(filepath.Dir(r.path), filepath.Base(r.path)+".*")
}

func (r *rotation) lock(ctx context.Context) (unlock func(), err error) {
	if r.path == "" {
		return func() {}, nil
	}
	file, err := os.OpenFile(r.path+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("keep: %w", err)
	}
	for {
		locked, err := tryLock(file)
		if locked {
			return func() { _ = file.Close() }, nil
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			_ = file.Close()
			return nil, fmt.Errorf("keep: %s cannot be locked: %w", file.Name(), err)
		}
		time.Sleep(lockPoll)
	}
}

func (r *rotation) newest(first Secret) (_ Secret, err error) {
	next := r.held
	if next == nil && r.path != "" {
		next, err = r.read()
	}
	if next != nil && next.first == digestOf(first) {
		return next.token, nil
	}
	return first, err
}

func (r *rotation) read() (*successor, error) {
	data, err := os.ReadFile(r.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("keep: %w", err)
	}
	var kept map[string]string
	_ = json.Unmarshal(data, &kept)
	token, err := newSecret(kept["refresh_token"])
	if err != nil || kept["succeeds"] == "" {
		return nil, fmt.Errorf("keep: %s was not written by the gateway, which would overwrite it; name an empty one", r.path)
	}
	return &successor{kept["succeeds"], token}, nil
}

func (r *rotation) save(first, next Secret) error {
	if r.held = (&successor{digestOf(first), next}); r.path == "" {
		return nil
	}
	data, _ := json.Marshal(map[string]string{"succeeds": r.held.first, "refresh_token": next.Reveal()})
	if err := r.replace(data); err != nil {
		return fmt.Errorf("keep: the new refresh token was not saved, and is lost when the task ends: %w", err)
	}
	r.held = nil
	return nil
}

func (r *rotation) replace(data []byte) error {
	file, err := r.draft()
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), r.path)
}
