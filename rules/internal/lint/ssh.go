package lint

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/ssh"
	"github.com/exeat/exeat/rules/internal/rule"
)

// checkSSHAccess warns of a rule with which the sandbox could reach a server's repositories without git's protocol.
func (l linter) checkSSHAccess(s *Service) {
	isGit := func(r *rule.Rule) bool { return git.HasVerb(r.Operation.Verb) }
	if !slices.ContainsFunc(slices.Concat(s.Allow, s.Ask, s.Deny), isGit) {
		return
	}
	for i, r := range s.Allow {
		verb := r.Operation.Verb
		isAnyProgram := verb == ssh.Exec && ssh.ReachesFiles(strings.Fields(r.Text)[2:])
		if isAnyProgram || verb == ssh.Shell || verb == ssh.Subsystem {
			l.Warnf(s.Written.Allow[i].At, "%q gives the sandbox the account's files, where the git rules of "+
				"service %s do not apply; name the commands that it needs", r.Text, s.name())
		}
	}
}
