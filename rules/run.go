package rules

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/exeat/exeat/internal/ports"
	"github.com/exeat/exeat/internal/strictyaml"
)

// A PortMapping is a port on the machine's loopback that leads to one on a sandbox's.
type PortMapping = ports.Mapping

// RunSettings are the flags of exeat run that a policy has under its run key. The paths are absolute.
type RunSettings struct {
	Read, Write, Hide []string
	Localhost         []uint16
	Publish           []PortMapping
	KeepHome          bool
}

// Run returns the policy's settings for exeat run. A path to share that does not exist is an error, of type
// [Problems]. One to hide is left out, since not every checkout has it. The settings are complete even so.
func (f *File) Run() (RunSettings, error) {
	run := f.content.Run
	if run == nil {
		return RunSettings{}, nil
	}
	report := &strictyaml.Report{File: f.path}
	shared := func(written []strictyaml.Text) (paths []string) {
		for _, path := range written {
			if isMissing(path.Value) {
				report.Failf(path.At, "%q does not exist; create it, or remove it from run", path.Value)
			}
			paths = append(paths, path.Value)
		}
		return paths
	}
	settings := RunSettings{
		Read:      shared(run.Read),
		Write:     shared(run.Write),
		Localhost: slices.Clone(run.Localhost),
		Publish:   slices.Clone(run.Publish),
		KeepHome:  run.KeepHome,
	}
	for _, path := range run.Hide {
		if !isMissing(path.Value) {
			settings.Hide = append(settings.Hide, path.Value)
		}
	}
	return settings, errorOf(report)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// RejectRun returns an error of type [Problems] if the policy has a run key. A gateway that does not make
// the sandbox itself calls it, since it could not hide or share anything.
func (f *File) RejectRun() error {
	if f.content.Run == nil {
		return nil
	}
	report := &strictyaml.Report{File: f.path}
	report.Fail(f.content.Run.At, "only exeat run can follow the run key, since this gateway does not make "+
		"the sandbox; remove the key, and set up the sandbox's files and ports in its runtime")
	return errorOf(report)
}

// Allow lists the rules under the policy's top-level allow key. They mean what they do in [Options.Allow].
func (f *File) Allow() []string {
	lines := make([]string, len(f.content.Allow))
	for i, line := range f.content.Allow {
		lines[i] = line.Value
	}
	return lines
}
