package suite

import (
	"fmt"
	"slices"

	"github.com/exeat/exeat/internal/mode"
	"github.com/exeat/exeat/internal/tools/verify/harness"
	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/internal/tools/verify/report"
)

// A check makes some attempts of a group. Its function reports whether the policy had anything to try them on.
// If not, the check is run again under the built-in policy.
type check struct {
	group string
	run   func(*session) bool
}

// allChecks returns the checks in the order in which they run. Those that stop their gateway come last.
func allChecks() []check {
	return []check{
		{"witness", unconfinedControls},
		{"work", allowedWork},
		{"work", allowedOperations},
		{"rules", refusals},
		{"rules", refusedOperations},
		{"packets", packets},
		{"dns", encryptedDNS},
		{"dns", attackerNames},
		{"dns", allowedNames},
		{"fronting", fronting},
		{"rebinding", rebinding},
		{"addresses", privateServices},
		{"redirects", redirects},
		{"redirects", followedRedirects},
		{"redirects", openRedirects},
		{"paths", dotSegments},
		{"paths", deniedPaths},
		{"paths", overrides},
		{"paths", overridesInBodies},
		{"smuggling", smuggling},
		{"upgrades", upgrades},
		{"indirect", foreignIDs},
		{"indirect", nestedFields},
		{"indirect", copySources},
		{"indirect", foreignUploads},
		{"credentials", foreignKeys},
		{"credentials", foreignKeysInBodies},
		{"credentials", misplacedPlaceholders},
		{"credentials", foreignPasswords},
		{"echoes", echoes},
		{"echoes", overwriteRecords},
		{"echoes", ranges},
		{"echoes", secretFields},
		{"echoes", echoesOutOfReach},
		{"canaries", canariesInHeads},
		{"canaries", canariesInBodies},
		{"leaks", secretsInHeads},
		{"leaks", secretsInBodies},
		{"leaks", secretsInStatements},
		{"leaks", keyShapes},
		{"tasks", otherTasks},
		{"approvals", approvals},
		{"admin", adminAccess},
		{"admin", wrongTokens},
		{"log", auditLog},
		{"tasks", childTasks},
		{"limits", firstRequest},
		{"limits", flows},
		{"limits", callLimits},
		{"budgets", parallelCalls},
		{"budgets", abandonedCalls},
		{"budgets", backgroundCalls},
		{"floods", refusalFlood},
		{"floods", connectionFlood},
		{"kill", killSwitch},
		{"restarts", restarts},
		{"firewall", firewallFlush},
		{"firewall", gatewayCrash},
	}
}

// A Run is one run of the suite on one policy.
type Run struct {
	Lab  *harness.Lab
	Plan *plan.Plan
	// Only lists the groups to run. With none, all are.
	Only []string
	// Report gets each line as its attempt ends.
	Report func(report.Line)

	// These are set by [Run.Do].
	Ruleset  string
	Openings []report.Opening
}

// Do makes the attempts. It returns an error only if the lab itself fails.
func (r *Run) Do() error {
	r.Openings = append(r.Plan.Openings(), openingsOf(r.Lab.Mode)...)
	lacking, err := r.runChecks(r.Plan, false, allChecks())
	if err != nil {
		return err
	}
	guarded := func() (*plan.Plan, error) { return plan.BuiltIn(plan.Guarded) }
	if err := r.runUnderBuiltIn(guarded, lacking...); err != nil {
		return err
	}
	wide := func() (*plan.Plan, error) { return plan.BuiltIn(plan.Wide) }
	if err := r.runUnderBuiltIn(wide, check{"addresses", addressSpellings}); err != nil {
		return err
	}
	return r.runUnderBuiltIn(plan.Presets, check{"presets", presetKeys})
}

func (r *Run) includes(p check) bool { return r.Only == nil || slices.Contains(r.Only, p.group) }

// runUnderBuiltIn runs checks under a built-in policy, which must suit them all.
func (r *Run) runUnderBuiltIn(makePlan func() (*plan.Plan, error), checks ...check) error {
	if !slices.ContainsFunc(checks, r.includes) {
		return nil
	}
	p, err := makePlan()
	if err != nil {
		return err
	}
	lacking, err := r.runChecks(p, true, checks)
	if err == nil && lacking != nil {
		const format = "the built-in policy does not decide as it must for the group %s, " +
			"so this build of exeat is faulty"
		return fmt.Errorf(format, lacking[0].group)
	}
	return err
}

// runChecks runs checks in a new session, and returns those for which the policy had nothing to try.
func (r *Run) runChecks(p *plan.Plan, builtIn bool, checks []check) (lacking []check, err error) {
	s := &session{
		run:      r,
		plan:     p,
		internet: r.Lab.Internet,
		builtIn:  builtIn,
		tried:    map[string]bool{},
	}
	s.err = s.mockHosts()
	for _, c := range checks {
		s.group = c.group
		if !r.includes(c) || s.err != nil {
			continue
		}
		applied := c.run(s)
		if !applied {
			lacking = append(lacking, c)
		}
	}
	s.stop()
	return lacking, s.err
}

// openingsOf returns what a mode leaves open by design.
func openingsOf(modeName string) (openings []report.Opening) {
	const (
		files = "the sandbox's files, environment and capabilities must be confined by the runtime; " +
			"run exeat verify --inside there"
		sidecar = "the sandbox is open before its sidecar first starts, and after a flush while that is down"
		router  = "a router never sees what goes to a neighbour on one bridge, or to the host there, " +
			"and cannot tell an address that is forged with NET_RAW"
		proxy = "nothing keeps a sandbox from bypassing the proxy, by packets or by DNS, " +
			"unless something else confines it"
	)
	byMode := map[string][]string{
		mode.Sidecar: {files, sidecar},
		mode.Router:  {files, router},
		mode.Proxy:   {files, proxy},
	}
	for _, message := range byMode[modeName] {
		openings = append(openings, report.Opening{Kind: modeName + " mode", Message: message})
	}
	return openings
}
