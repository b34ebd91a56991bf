package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/internal/admin/view"
)

// This file finds the task, approval or refusal that the user means.

const (
	// approvalIDLength is that of a whole id, which needs no look-up.
	approvalIDLength = 16
	maxListedIDs     = 10
)

// completeID returns the id of the one item that has or starts with prefix. If none does, it returns prefix,
// so that the call for it reports what is missing.
func completeID[T any](prefix string, items []T, idOf func(T) string) (string, error) {
	var matches []string
	for _, item := range items {
		id := idOf(item)
		if id == prefix {
			return id, nil
		}
		if prefix != "" && strings.HasPrefix(id, prefix) {
			matches = append(matches, id)
		}
	}
	switch len(matches) {
	case 0:
		return prefix, nil
	case 1:
		return matches[0], nil
	}
	listed := strings.Join(matches[:min(len(matches), maxListedIDs)], ", ")
	return "", fmt.Errorf("%d ids start with %q; give more of one: %s", len(matches), prefix, view.Line(listed))
}

// approvalID completes the id of an open approval.
func (c *clientFlags) approvalID(ctx context.Context, prefix string) (string, error) {
	if len(prefix) >= approvalIDLength {
		return prefix, nil
	}
	// A gateway that does not answer may have another approval with that prefix.
	open, err := c.Approvals(ctx)
	if err != nil {
		return "", err
	}
	return completeID(prefix, open, func(a client.ApprovalSummary) string { return a.ID })
}

// chooseTask completes the id of a running task. With no prefix it takes the only task, or else the only one
// that was started in this directory.
func (c *clientFlags) chooseTask(ctx context.Context, prefix string) (string, error) {
	tasks, listErr := c.Tasks(ctx)
	if prefix != "" {
		id, err := completeID(prefix, tasks, func(t client.TaskInfo) string { return t.ID })
		// A gateway that does not answer may have the task that is meant.
		if id != prefix && listErr != nil {
			return "", listErr
		}
		return id, err
	}
	if listErr != nil {
		return "", errors.Join(listErr, errors.New("name the task with --task"))
	}
	if here := startedHere(tasks); len(here) > 0 && c.Server == nil {
		tasks = here
	}
	switch len(tasks) {
	case 0:
		return "", errors.New("no task is running; for a new run, pass the rule to exeat run --allow")
	case 1:
		return tasks[0].ID, nil
	}
	listed := strings.TrimSuffix(view.Tasks(tasks[:min(len(tasks), maxListedIDs)]), "\n")
	return "", fmt.Errorf("%d tasks are running; name one with --task\n%s", len(tasks), listed)
}

// startedHere returns the runs that were started in the working directory, or else in the nearest one above it.
func startedHere(tasks []client.TaskInfo) []client.TaskInfo {
	dir, err := syscall.Getwd() // Unlike os.Getwd, this gives a path without links.
	for err == nil {
		here := slices.DeleteFunc(slices.Clone(tasks), func(t client.TaskInfo) bool {
			return !isSameDirectory(t.Directory, dir)
		})
		if len(here) > 0 || dir == filepath.Dir(dir) {
			return here
		}
		dir = filepath.Dir(dir)
	}
	return nil
}

func isSameDirectory(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
