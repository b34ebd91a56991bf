package api

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/approval/approvalinfo"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/task/taskinfo"
	"github.com/exeat/exeat/rules"
)

// maxPath bounds a path in a request.
const maxPath = 4096

// A Duration is a [time.Duration] that is written in JSON like "90s" or "2h".
type Duration time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	if err != nil || parsed <= 0 {
		return errors.New(`ttl must be a duration above zero with its unit, such as "90s" or "2h"`)
	}
	return nil
}

// A StartRequest asks for a task under one of a gateway's policies.
type StartRequest struct {
	taskinfo.Identity
	taskinfo.Location
	// Policy may be left out where there is only one.
	Policy string   `json:"policy,omitempty"`
	TTL    Duration `json:"ttl,omitempty"`
	// Export, if set, is the absolute path at which the caller will write the files.
	Export string `json:"export,omitempty"`
}

// Check returns an error for each fault in the identity and the location of the sandbox.
func (r StartRequest) Check() error {
	return errors.Join(r.Identity.Check(), r.checkLocation())
}

func (r StartRequest) checkLocation() error {
	names := r.NetNS + r.Interface
	hasBothNames := r.NetNS != "" && r.Interface != ""
	hasSourceAndName := r.Source.IsValid() && names != ""
	isRelative := r.NetNS != "" && !filepath.IsAbs(r.NetNS)
	switch {
	case hasBothNames || hasSourceAndName:
		return errors.New("a sandbox has one location; pass only one of --netns, --interface and --source")
	case r.Source.IsValid() && !r.Source.Is4():
		return errors.New("--source must be an IPv4 address: a router rejects all IPv6 from sandboxes")
	case isRelative || safetext.Text(names, maxPath) != names:
		return errors.New("--netns must be an absolute path, and --interface a name, of printable text")
	}
	return nil
}

// CheckExport returns an error unless dir is empty, or fit for [StartRequest.Export].
func CheckExport(dir string) error {
	if dir == "" || (filepath.IsAbs(dir) && safetext.Text(dir, maxPath) == dir) {
		return nil
	}
	return Refuse(http.StatusUnprocessableEntity, "export must be an absolute path of printable text")
}

// Started describes a new task, with everything that its sandbox needs.
type Started struct {
	ID    string            `json:"id"`
	Env   map[string]string `json:"env"`
	Trust sandboxenv.Trust  `json:"trust"`
	Files []rules.SetupFile `json:"files,omitempty"`
	// Notices are for whoever starts the task.
	Notices []string `json:"notices,omitempty"`
}

// A TaskDetail is a task with its usage, and the counts of what it has open.
type TaskDetail struct {
	taskinfo.Info
	Usage []budget.Use `json:"usage"`
	// Marks are the services that have responded to the task, or to another of its family.
	Marks       []string `json:"marks,omitempty"`
	Connections int      `json:"connections"`
	Leases      int      `json:"leases"`
	Approvals   int      `json:"approvals"`
	// Refusals counts those that a grant would lift.
	Refusals int               `json:"refusals,omitempty"`
	Grants   []grantinfo.Grant `json:"grants,omitempty"`
}

// An EffectivePolicy is what a task may do, in the format of a policy file.
type EffectivePolicy struct {
	Digest string `json:"digest"`
	Policy string `json:"policy"`
}

// ChoosePolicy returns name if it is among names. An empty name stands for the only policy.
func ChoosePolicy(name string, names []string) (string, error) {
	switch {
	case name == "" && len(names) == 1:
		return names[0], nil
	case name == "":
		return "", fmt.Errorf("there are several policies; pass --policy with one of %s", strings.Join(names, ", "))
	case !slices.Contains(names, name):
		const format = "there is no policy named %.300q; pass --policy with one of %s"
		return "", fmt.Errorf(format, name, strings.Join(names, ", "))
	}
	return name, nil
}

// NoTask returns the error for an id that no running task has.
func NoTask(id string) error {
	const format = "task %.300q: no such task is running; exeat task list shows those that are"
	return Refuse(http.StatusNotFound, format, id)
}

// SortTasks sorts tasks, oldest first.
func SortTasks(tasks []taskinfo.Info) {
	slices.SortFunc(tasks, func(a, b taskinfo.Info) int { return a.Started.Compare(b.Started) })
}

// SortApprovals sorts approvals, oldest first.
func SortApprovals(approvals []approvalinfo.Summary) {
	slices.SortFunc(approvals, func(a, b approvalinfo.Summary) int { return a.Asked.Compare(b.Asked) })
}
