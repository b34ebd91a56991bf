//go:build !linux

package audit

import "errors"

func allocate(int, int64, int64) error { return errors.ErrUnsupported }

// Only on Linux does a sandbox have a log covered, and so a reason to pin it.
func (*file) pin() error   { return nil }
func (*file) pinned() bool { return false }
