package survey

import "github.com/exeat/exeat/internal/gitconfig"

// addSigning proposes a key for signing to a user whose git signs. The key is not taken from the settings, since
// a sandbox may have written the repository's.
func (d *drafter) addSigning() {
	settings, _ := gitconfig.SystemGit().Effective(d.project.dir) // What cannot be read is no evidence.
	if len(gitconfig.SignaturesOn(settings)) == 0 {
		return
	}
	d.Policy += `# Your git signs commits. Those made in a sandbox are unsigned until you name an
# SSH key here. It stays in your agent, and signs whatever the sandbox commits.
# signing: {from: {ssh_agent: ~/.ssh/id_ed25519.pub}}

`
	d.found("not enabled: signing, since it lets the sandbox sign as you (your git signs commits)")
}
