// Package caexport keeps the trust files that a serving gateway exports to sandboxes up to date with its
// stored CA, which another process may stage or rotate at any time.
package caexport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/internal/sandboxenv"
)

// watchInterval is how late the files can be when the command that changed the CA died before it
// told the gateways.
const watchInterval = time.Second

// An Exporter writes the trust files into one shared directory, and into those of single tasks.
type Exporter struct {
	ca  *pki.Follower
	dir string
	// extraRoots are the operator's roots for origins, as PEM.
	extraRoots []byte
	record     func(audit.Record)

	mu        sync.Mutex
	authority *pki.Authority
	current   sandboxenv.Trust
	// written is the version of the files that dir has.
	written  []byte
	taskDirs map[*taskDir]struct{}
}

// A taskDir is the directory of a task that was started with --export.
type taskDir struct {
	path string
	// mark is in the directory's env file for as long as the directory is this task's.
	mark    string
	written []byte
}

// TrustOf returns what a sandbox must trust: the authority's roots, and a bundle that also has extraRoots.
func TrustOf(authority *pki.Authority, extraRoots []byte) sandboxenv.Trust {
	return sandboxenv.Trust{CA: authority.PEM(), Bundle: authority.Bundle(extraRoots)}
}

// versionOf returns what differs between two states of the CA. Two CAs under one root differ only in their host keys.
func versionOf(t sandboxenv.Trust) []byte { return slices.Concat(t.CA, t.KnownHosts) }

// New writes the trust files into dir, which must be absolute. Each later change of the CA goes to record.
func New(ca *pki.Follower, dir string, extraRoots []byte, record func(audit.Record)) (*Exporter, error) {
	e := &Exporter{
		ca:         ca,
		dir:        dir,
		extraRoots: extraRoots,
		record:     record,
		taskDirs:   map[*taskDir]struct{}{},
	}
	if err := e.loadCA(); err != nil {
		return nil, err
	}
	e.written = versionOf(e.current)
	_, err := sandboxenv.Write(dir, e.current, nil)
	return e, err
}

// Dir returns the shared directory.
func (e *Exporter) Dir() string { return e.dir }

// TasksDir returns the directory below which the gateway writes the files of single tasks.
func (e *Exporter) TasksDir() string { return filepath.Join(e.dir, "tasks") }

// Authority returns the last CA that could be read.
func (e *Exporter) Authority() *pki.Authority {
	authority, _ := e.ca.Current() // Watch reports the error.
	return authority
}

// Update reads the CA, and writes each directory that is out of date. So it retries earlier failures.
func (e *Exporter) Update() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	loadErr := e.loadCA()
	err := errors.Join(loadErr, e.writeShared())
	for dir := range e.taskDirs {
		if bytes.Equal(dir.written, versionOf(e.current)) {
			continue
		}
		done, updateErr := sandboxenv.Update(dir.path, dir.mark, e.current)
		if done {
			dir.written = versionOf(e.current)
		} else if updateErr != nil {
			const format = "cannot update %s: %w; let the gateway write there, or end the task"
			err = errors.Join(err, fmt.Errorf(format, dir.path, updateErr))
		}
	}
	return err
}

// loadCA reads the stored CA, and records a change. The caller holds e.mu.
func (e *Exporter) loadCA() error {
	authority, err := e.ca.Current()
	if authority == e.authority {
		return err
	}
	if e.authority != nil {
		operation := "ca stage"
		if authority.Fingerprint() != e.authority.Fingerprint() {
			operation = "ca rotate"
		}
		message := "the active CA is " + authority.Fingerprint()
		e.record(audit.Record{Kind: audit.Admin, Operation: operation, Message: message})
		slog.Info("the CA has changed", "operation", operation, "fingerprint", authority.Fingerprint())
	}
	e.authority = authority
	e.current = TrustOf(authority, e.extraRoots)
	e.current.KnownHosts = authority.KnownHosts()
	return err
}

// writeShared brings the shared directory up to date. The caller holds e.mu.
func (e *Exporter) writeShared() error {
	if bytes.Equal(e.written, versionOf(e.current)) {
		return nil
	}
	if err := sandboxenv.Refresh(e.dir, e.current); err != nil {
		return err
	}
	e.written = versionOf(e.current)
	return nil
}

// TrustForTask returns what a new task must trust. It fails if the task could make no TLS connection.
func (e *Exporter) TrustForTask() (sandboxenv.Trust, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	_ = e.loadCA() // The last CA that could be read still signs, and Watch reports the error.
	invalid := e.ca.Check()
	return e.current, errors.Join(invalid, e.writeShared())
}

// AddTaskDir keeps a task's directory up to date until remove is called. The caller who started the
// task writes the first files there.
func (e *Exporter) AddTaskDir(path, mark string, written sandboxenv.Trust) (remove func()) {
	dir := &taskDir{path: path, mark: mark, written: versionOf(written)}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.taskDirs[dir] = struct{}{}
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.taskDirs, dir)
	}
}

// Watch calls Update regularly until ctx ends. It passes the first error of each run of failures to notify.
func (e *Exporter) Watch(ctx context.Context, notify func(string)) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	notifyOnce := func(last *error, err error) {
		if err != nil && *last == nil {
			notify(err.Error())
		}
		*last = err
	}
	var updateErr, checkErr error
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		notifyOnce(&updateErr, e.Update())
		notifyOnce(&checkErr, e.ca.Check())
	}
}
