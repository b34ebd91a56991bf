//go:build !linux

package trust

import (
	"errors"
	"os"
	"time"
)

// Sandboxes run only on Linux, so elsewhere there is nothing to compare the times of a file with.

const openFlags = os.O_RDONLY

func trace(string) []lookup { return nil }

func statusOfFile(*os.File) (inode, error) { return inode{}, errors.ErrUnsupported }

func identityOf(string) identity { return identity{} }

func fileClock() time.Time { return now() }

func (*ledger) couldHaveCommitted(*snapshot) bool { return false }

func repositoryOf(string) string { return "" }
