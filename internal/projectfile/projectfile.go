// Package projectfile reads the files of a project, which a sandbox may have written.
package projectfile

import (
	"io"
	"os"
	"syscall"

	"github.com/exeat/exeat/internal/dotenv"
)

// maxSize is how much of a file is read. A large lock file has a few megabytes.
const maxSize = 16 << 20

// Text returns the start of a plain file below dir as UTF-8. It returns nothing for any other kind of file, and
// for a path that leads out of dir.
func Text(dir, name string) string {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return ""
	}
	defer root.Close()
	if info, err := root.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	// A named pipe that has just replaced the file must not block.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(io.LimitReader(file, maxSize)) // What cannot be read counts as absent.
	return dotenv.Decode(data)
}
