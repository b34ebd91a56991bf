package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// A TestResult is the outcome of one entry under "tests".
type TestResult struct {
	Line, Column int
	Request      string // as written
	Expect       string // "allow", "ask", "deny" or a reason
	Verdict      Verdict
}

// Passed reports whether the verdict is the one expected.
func (t TestResult) Passed() bool {
	return t.Expect == t.Verdict.Action.String() || t.Expect == string(t.Verdict.Reason)
}

// checkTests reports the tests whose parameters or request cannot be read.
func (f *File) checkTests(report *strictyaml.Report) {
	for _, t := range f.content.Tests {
		params := f.SampleParams(t.Params)
		var paramReport strictyaml.Report
		f.checkParams(&paramReport, params)
		for _, p := range paramReport.Errors {
			report.Fail(t.Request.At, "in this test, "+p.Message)
		}
		if len(paramReport.Errors) > 0 {
			continue
		}
		if _, err := parseTest(t, Options{Params: params}); err != nil {
			report.Failf(t.Request.At, "request %q: %v", errtext.Clip(t.Request.Value), err)
		}
	}
}

// Test runs the entries under "tests". A parameter takes its value from the
// entry, else from o, else is given a sample. The error is of type [Problems].
func (f *File) Test(o Options) ([]TestResult, error) {
	o.Params = f.SampleParams(o.Params)
	shared, err := f.Bind(o)
	if err != nil {
		return nil, err
	}
	var results []TestResult
	for _, t := range f.content.Tests {
		policy := shared
		own := o
		if len(t.Params) > 0 {
			own.Params = maps.Clone(o.Params)
			maps.Copy(own.Params, t.Params)
			policy, err = f.Bind(own)
			if err != nil {
				return nil, err
			}
		}
		at := t.Request.At
		result := TestResult{Line: at.Line, Column: at.Column, Request: t.Request.Value, Expect: t.Expect}
		request, err := parseTest(t, own)
		if err == nil {
			result.Verdict, err = policy.DecideAfter(request, t.After)
		}
		if err != nil {
			return nil, Problems{{File: f.path, Line: at.Line, Column: at.Column, Message: errtext.Escape(err.Error())}}
		}
		results = append(results, result)
	}
	return results, nil
}

// Failures describes the results that did not pass.
func (f *File) Failures(results []TestResult) (failures Problems) {
	for _, r := range results {
		if r.Passed() {
			continue
		}
		v := r.Verdict
		got := v.Action.String()
		if v.Reason != "" {
			got = string(v.Reason)
		}
		why := cmp.Or(v.Message, fmt.Sprintf("service %s %ss %s", v.Service.Name(), v.Action, v.Rule))
		message := fmt.Sprintf("test %q expects %s but gets %s: %s", r.Request, r.Expect, got, why)
		failures = append(failures, Problem{File: f.path, Line: r.Line, Column: r.Column, Message: message})
	}
	return failures
}

// parseTest returns the request of a test, with parameters filled in.
func parseTest(t policyfile.Test, o Options) (Request, error) {
	line := t.Request.Value
	details := Details{
		Headers:      slices.Clone(t.Headers),
		JSON:         t.JSON,
		Args:         t.Args,
		Lookup:       t.Lookup,
		ReadBody:     o.ReadBody,
		CheckSigning: o.CheckSigning,
		isTest:       true,
	}
	texts := []*string{&line, &details.JSON, &details.Args, &details.Lookup}
	for i := range details.Headers {
		texts = append(texts, &details.Headers[i])
	}
	for _, text := range texts {
		var err error
		*text, err = param.Substitute(*text, o.Params, param.CheckLiteral)
		if err != nil {
			return Request{}, err
		}
	}
	words := strings.Fields(line)
	if _, isConnection := protocolOfURL(strings.TrimSpace(line)); isConnection {
		// The spaces and line breaks of a statement can matter.
		text := strings.TrimPrefix(strings.TrimSpace(line), words[0])
		return ParseWords([]string{words[0], strings.TrimSpace(text)}, details)
	}
	if len(words) == 2 && !table.StartsPhrase(words) {
		if _, err := rule.ParseMethods(words[0]); err != nil {
			return Request{}, err
		}
	}
	return ParseWords(words, details)
}
