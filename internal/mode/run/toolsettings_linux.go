package run

import (
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/toolconfig"
)

// useToolSettings has a task apply the user's own settings for package managers. Only exeat run does, since only
// its sandbox is sure to act for the user who has them. The returned function is to be called when the task has
// started. It says what is brokered and what is left out, unless an earlier run has said the same.
func (r *runner) useToolSettings(config *task.Config, writable []string) (report func()) {
	finder := &toolconfig.Finder{ReadFile: r.ReadSecrets, FindMirror: config.FindMirror, Writable: writable}
	config.FindSettings = finder.Find
	return func() {
		notices := finder.Freeze()
		for _, notice := range r.TrustStore().FirstMentions(notices, len(notices)) {
			r.Notice(safetext.Text(notice, maxNoticeSize))
		}
	}
}
