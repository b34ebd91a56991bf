package task

import (
	"github.com/exeat/exeat/internal/cmdline"
	"github.com/exeat/exeat/internal/safetext"
)

// command returns the task's command line and working directory as they may be shown. Both are empty unless
// the gateway runs the command itself.
func (t *Task) command() (line, directory string) {
	words := t.config.Command
	if len(words) == 0 {
		return "", ""
	}
	// Any argument could be a secret that is still unread in Vault.
	if len(words) > 1 && !t.broker.KnowsStored() {
		words = []string{words[0], "..."}
	}
	overwrite := func(text string) string { return t.broker.MaskLeaks(t.broker.Mask(text)) }
	return cmdline.Text(words, overwrite), safetext.Text(overwrite(t.config.Directory), cmdline.MaxLength)
}
