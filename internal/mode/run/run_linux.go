package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/admin/server"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/caexport"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/killswitch"
	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/login"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/mode"
	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/internal/revocations"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/summary"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// maxNoticeSize bounds a notice that has text of a sandbox's choosing.
const maxNoticeSize = 1024

// A runner holds the parts of one run.
type runner struct {
	Config
	profileRun
	policy  *rules.File
	dotenvs sharedDotenvs
	layout  *sandbox.Layout
	box     *sandbox.Sandbox
	journal *revocations.Journal
	gateway *core.Gateway
	ca      *pki.Authority
	trust   sandboxenv.Trust
	task    *task.Task
	logins  *login.Logins
	signals chan os.Signal

	announcer announcer
}

// Run confines a command, and returns when it has ended and its leases are
// revoked. The error says that Exeat itself failed; the result may still have a
// report.
func Run(c Config) (result Result, err error) {
	r := &runner{Config: c}
	spec, err := r.plan()
	if err != nil {
		return result, err
	}
	// The sandbox's first process starts while the gateway gets ready.
	r.box = r.layout.Begin()
	defer r.box.Close()
	r.useTerminal()
	r.Identity.ID = cmp.Or(r.Identity.ID, audit.NewID())
	r.journal = revocations.NewJournal(r.State, r.Identity.ID)
	defer r.journal.Close()
	if err := r.openGateway(); err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, r.gateway.Close()) }()
	if err := r.gateway.Vault.SetRevocationStore(r.journal, r.journal.Key()); err != nil {
		return result, err
	}
	awaitRevocations := r.gateway.Reaper().RevokeDeadRunLeasesInBackground()
	defer awaitRevocations()
	if err := killswitch.In(r.State).Reserve(); err != nil {
		return result, err
	}
	if r.KeepHome {
		if err := os.MkdirAll(spec.KeptHome, 0o700); err != nil {
			return result, err
		}
	}
	socket, err := server.ServeSocket(r.State, newAdminAPI(r.gateway), server.SocketOptions{Pprof: r.Pprof})
	if err != nil {
		return result, err
	}
	defer socket.Close()

	// From here no signal may keep the leases from being revoked.
	r.signals = catchSignals()
	defer signal.Stop(r.signals)
	return r.runTask(awaitRevocations)
}

// plan loads the policy, and lays the sandbox out so that it sees none of the policy's secrets.
func (r *runner) plan() (spec sandbox.Spec, err error) {
	r.policy, err = r.choosePolicy()
	if err != nil {
		return spec, err
	}
	if err := r.addSavedSettings(); err != nil {
		return spec, err
	}
	r.addProjectHides()
	if err := r.resolvePorts(); err != nil {
		return spec, err
	}
	if err := r.checkUnusedPolicy(); err != nil {
		return spec, err
	}
	if err := r.chooseProfile(); err != nil {
		return spec, err
	}
	r.dotenvs, err = r.readSharedDotenvs(r.policy)
	if err != nil {
		return spec, err
	}
	spec, err = r.sandboxSpec(r.policy, r.dotenvs)
	if err != nil {
		return spec, err
	}
	r.layout, err = sandbox.Plan(spec)
	return spec, err
}

// openGateway makes a gateway with a CA of its own, which lasts as long as the run.
func (r *runner) openGateway() error {
	authority, err := pki.New()
	if err != nil {
		return err
	}
	access, err := r.LoadAccess()
	if err != nil {
		return err
	}
	r.gateway, err = core.Open(r.Options, mode.Run, authority)
	if err != nil {
		return err
	}
	r.gateway.Manager.SetAccess(access)
	r.ca = authority
	r.trust = caexport.TrustOf(authority, r.gateway.ExtraRoots)
	return nil
}

// catchSignals catches the signals that are passed on to the command. One that is ignored stays so.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// runTask starts the task, runs the command, ends the task, and reports what was refused.
func (r *runner) runTask(awaitRevocations func() []string) (result Result, err error) {
	var refused summary.Summary
	writable := append([]string{"."}, r.Write...)
	r.logins = r.newLogins()
	config := task.Config{
		Identity:   r.Identity,
		TTL:        r.TTL,
		File:       r.policy,
		Allow:      r.Allow,
		Localhost:  r.Localhost,
		PublicNets: r.PublicNets,
		FindMirror: mirror.Remote(mirror.CachingFinder(r.TrustPath(), writable...)),
		Learn:      r.Learn,
		Journal:    r.journal,
		Key:        r.journal.Key(),
		ReadFields: r.dotenvs.reader(r.ReadSecrets),
		Commands:   r.secretCommands(),
		SaveRule:   r.saveRule,
		Branch:     r.layout.Branch,
		Logins:     r.logins,
		OnNotable:  refused.Add,
	}
	r.attend(&config)
	if err := r.beginProfile(&config); err != nil {
		return result, err
	}
	activity := r.describeCommand(&config)
	reportToolSettings := r.useToolSettings(&config, writable)
	r.task, err = r.gateway.Manager.Start(config)
	if err != nil {
		return result, err
	}
	reportToolSettings()
	if r.task.Policy().HasSSH() {
		r.trust.KnownHosts = r.ca.KnownHosts()
	}
	outcome, err := r.runAndTrackWrites()
	if cause := context.Cause(r.task.Context()); cause != nil {
		outcome.Notices = append(outcome.Notices, "the task ended before the command did: "+cause.Error())
	}
	cause := fmt.Errorf("the command exited with status %d", outcome.Status)
	if err != nil {
		cause = errors.New("the sandbox failed")
	}
	err = errors.Join(err, r.task.Finish(cause))
	_ = r.gateway.Manager.Shutdown(cause) // It would repeat the error of Finish.

	outcome.Notices = append(outcome.Notices, r.logins.Summary()...)
	report := r.report(&refused, activity, config, outcome.Status)
	result = Result{Status: outcome.Status, Interrupt: outcome.Interrupt, Report: report}
	for _, notice := range append(outcome.Notices, awaitRevocations()...) {
		result.Report += "exeat: " + safetext.Text(notice, maxNoticeSize) + "\n"
	}
	return result, err
}
