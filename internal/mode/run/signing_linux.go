package run

import (
	"os"
	"path/filepath"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/workspace"
	"github.com/exeat/exeat/rules"
)

// unsignedNoticeFile, in the state directory, shows that the user has been told ahead of a run.
const unsignedNoticeFile = "told-unsigned"

// addSigning gives the sandbox what git needs to sign. Without a key, it tells a user who signs outside.
func (r *runner) addSigning(inside *sandbox.Contents) error {
	if !r.task.HasSigning() {
		inside.KnowsUnsigned = r.layout.SignsCommits() && r.announceUnsigned()
		return nil
	}
	if err := r.task.Policy().CheckSignature(); err != nil {
		r.Notice("git cannot sign here: " + err.Error())
	}
	setup := rules.Setup{Env: inside.Env}
	if err := r.task.AddSigning(&setup, sandbox.FilesDir); err != nil {
		return err
	}
	for _, file := range setup.Files {
		inside.Files[filepath.Join(sandboxenv.FilesIn(sandbox.FilesDir), file.Path)] = []byte(file.Content)
	}
	inside.SigningSocket = filepath.Join(sandbox.FilesDir, sandboxenv.SigningSocket)
	return nil
}

// announceUnsigned says that commits will be unsigned, unless it has before, and reports whether it did. After
// that, only a run that has made commits says so, at its end.
func (r *runner) announceUnsigned() bool {
	file, err := os.OpenFile(filepath.Join(r.State, unsignedNoticeFile), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return false
	}
	_ = file.Close() // Nothing was written.
	r.Notice("commits made in the sandbox are not signed, since your key stays outside; " + workspace.SigningAdvice)
	return true
}
