package run

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/profile"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/task"
)

// maxProfileNoticeSize bounds a notice that lists files and keys of the user's.
const maxProfileNoticeSize = 4096

// A profileRun is the profile of a run. Its fields are nil if there is none.
type profileRun struct {
	profile *profile.Profile
	session *profile.Session
}

// chooseProfile loads the profile that the user named, or else that of the command if it is a known agent. It adds
// the profile's arguments to the command.
func (r *runner) chooseProfile() (err error) {
	command := filepath.Base(r.Command[0])
	switch {
	case r.Profile == profile.None || (r.Profile == "" && !slices.Contains(profile.Names(), command)):
		return nil
	case r.Profile == "":
		r.profile, err = profile.BuiltIn(command)
	case !profile.IsFile(r.Profile):
		r.profile, err = profile.BuiltIn(r.Profile)
	default:
		r.profile, err = r.loadProfile()
	}
	if err == nil && r.profile.Command == command {
		r.Command = slices.Concat(r.Command[:1], r.profile.Args, r.Command[1:])
	}
	return err
}

// loadProfile reads a profile's file, unless a sandbox could have changed it: it can copy in any file of the home.
func (r *runner) loadProfile() (*profile.Profile, error) {
	data, err := r.ReadPolicyFile(r.Profile)
	if err != nil {
		return nil, fmt.Errorf("--profile: %w", err)
	}
	p, err := profile.Parse(r.Profile, data)
	if err != nil {
		return nil, err
	}
	p.Name, err = filepath.Abs(r.Profile)
	return p, err
}

// beginProfile reads the user's settings, and adds to a task's policy what the profile asks for.
func (r *runner) beginProfile(config *task.Config) (err error) {
	if r.profile == nil {
		return nil
	}
	isImplied := r.Profile == ""
	isAtTerminal := term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
	notice := func(text string) { r.Notice(safetext.Text(text, maxProfileNoticeSize)) }
	noticeOnce := func(text string) {
		if len(r.TrustStore().FirstMentions([]string{text}, 1)) > 0 {
			notice(text)
		}
	}
	if isImplied && isAtTerminal {
		noticeOnce(fmt.Sprintf("%s starts without your settings and history; to have them, run: exeat %[1]s",
			r.profile.Name))
	}
	r.session = r.profile.Begin(profile.Options{
		Layout:       r.layout,
		KeptHome:     r.keptHome(r.layout.Dir()),
		KeepsHome:    r.KeepHome,
		IsImplied:    isImplied,
		IsHeadless:   !isAtTerminal || slices.ContainsFunc(r.Command[1:], r.isHeadlessArgument),
		AllowsLogins: config.Logins != nil,
		ReadTrusted:  r.ReadSecrets,
		Resolve:      r.TrustStore().Resolver(),
		Notice:       notice,
		NoticeOnce:   noticeOnce,
	})
	config.Quiet = r.profile.Quiet
	config.File, config.Allow, err = r.session.Extend(config.File, config.Options())
	if err == nil {
		r.policy = config.File
	}
	return err
}

func (r *runner) isHeadlessArgument(argument string) bool {
	flag, _, _ := strings.Cut(argument, "=")
	return slices.Contains(r.profile.HeadlessArgs, flag)
}

// addProfile adds the profile's part to what the sandbox gets. The policy's variables and --env override its own.
func (r *runner) addProfile(c *sandbox.Contents) error {
	if r.session == nil {
		return nil
	}
	for name, value := range r.session.Env() {
		if _, isSet := c.Env[name]; !isSet {
			c.Env[name] = value
		}
	}
	return r.session.Fill(c, r.task.Placeholders())
}
