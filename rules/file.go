package rules

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/lint"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/schema"
)

// A File is a checked policy file whose parameters are still open. The zero
// File has no services, and is the start for a policy made of extra rules alone.
type File struct {
	path   string
	source []byte // the text that it was parsed from
	// additions are the texts that [File.With] has added.
	additions [][]byte
	content   policyfile.File
	warnings  []strictyaml.Problem
	caches    *caches // nil for the zero File
}

// Load reads and checks the policy file at path. Faults in its content come as
// [Problems].
func Load(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, policyfile.MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	return Parse(path, data)
}

// Parse checks a policy. The path names it in messages, and its directory is
// where relative paths in the policy start. The error is of type [Problems].
func Parse(path string, data []byte) (*File, error) {
	content, report := policyfile.Decode(path, data)
	if content == nil {
		return nil, errorOf(report)
	}
	f := &File{path: path, content: *content, caches: new(caches)}
	services := f.bindSamples(report)
	f.checkTests(report)
	if err := errorOf(report); err != nil {
		return nil, err
	}
	for _, s := range services {
		lint.CheckShadows(report, s)
	}
	f.warnings = strictyaml.InOrder(report.Warnings)
	f.source = slices.Clone(data)
	return f, nil
}

// bindSamples binds every service with samples in the place of all that only a task or a machine
// knows. Hosts and rules can be parsed only with their parameters filled in, so this is how their
// errors are found before a task starts. It returns the services for the linter.
func (f *File) bindSamples(report *strictyaml.Report) []*lint.Service {
	samples := Options{
		Params:     f.SampleParams(nil),
		FindMirror: sampleMirror,
		IsSet:      f.isSetInSamples,
	}
	var services []*lint.Service
	b := binder{Report: report, Options: samples, forLinter: &services}
	b.bind(f, f.emptyTemplate())
	return services
}

// Name is the policy's name: its file's, without the extension.
func (f *File) Name() string {
	if f.path == "" {
		return ""
	}
	return strings.TrimSuffix(filepath.Base(f.path), filepath.Ext(f.path))
}

// Warnings lists what is valid but may not be what the author meant.
func (f *File) Warnings() Problems { return problemsOf(slices.Clone(f.warnings)) }

// Review adds to [File.Warnings] the rules that have no effect, and the grants that are
// wider than is usually meant. It is for a policy's author, and loading does none of it.
func (f *File) Review() Problems {
	// Binding finds nothing that Parse has not.
	services := f.bindSamples(new(strictyaml.Report))
	report := &strictyaml.Report{File: f.path}
	lint.Review(report, &f.content, services)
	var unique []strictyaml.Problem
	seen := map[strictyaml.Problem]bool{}
	for _, warning := range slices.Concat(f.warnings, report.Warnings) {
		if !seen[warning] {
			seen[warning] = true
			unique = append(unique, warning)
		}
	}
	return problemsOf(unique)
}

// SecretInputs lists the variables and files on this machine from which the policy's sources read
// secrets. It may list one twice, and leaves out the variables that presets read.
func (f *File) SecretInputs() []credentials.Input {
	inputs := f.content.Signing.Inputs()
	for _, s := range f.content.Services {
		inputs = append(inputs, s.Credential.Inputs()...)
		inputs = append(inputs, s.ClientCertificate.Inputs()...)
	}
	return inputs
}

// Schema returns the JSON Schema of a policy file, for editors. [Parse] checks more than it can.
func Schema() string { return schema.Policy() }
