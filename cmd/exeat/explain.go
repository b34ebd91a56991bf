package main

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// An explanation is a verdict as exeat explain prints it.
type explanation struct {
	Verdict    string       `json:"verdict"`
	Reason     rules.Reason `json:"reason,omitempty"`
	Message    string       `json:"message,omitempty"`
	Hint       string       `json:"hint,omitempty"`
	Service    string       `json:"service,omitempty"`
	Rule       string       `json:"rule,omitempty"`
	Operations []string     `json:"operations,omitempty"`
	Credential string       `json:"credential,omitempty"`
	Approvers  int          `json:"approvers,omitempty"`
	Note       string       `json:"note,omitempty"`
}

// explainFlags holds the flags of exeat explain.
type explainFlags struct {
	config     task.Config
	policyPath string
	details    rules.Details
	after      []string
	asJSON     bool
}

func newExplain() *cobra.Command {
	f := explainFlags{config: task.Config{File: new(rules.File), FindMirror: mirror.Finder(".")}}
	options := f.config.Options()
	f.details = rules.Details{ReadBody: options.ReadBody, CheckSigning: options.CheckSigning}
	cmd := &cobra.Command{
		Use:   "explain --policy FILE METHOD URL",
		Short: "Show how a policy decides a request, and why",
		Long: `Explain gives the gateway's verdict on a request's method, URL, headers and body. It reads
no secret and sends nothing. So it cannot know whether a name has a private address, whether
a key in the request is the task's own, or how much of its limits a task has left.

The exit status is 0 if the request is allowed, and 1 if it is denied or needs approval.`,
		Example: `  exeat explain --policy policy.yaml DELETE https://api.example.com/v1/things/7
  exeat explain --allow github git push https://github.com/acme/app refs/heads/main
  exeat explain --policy policy.yaml postgres://db.example/app 'DELETE FROM users'
  exeat explain --policy policy.yaml ssh://host.example uptime
  exeat explain --policy policy.yaml mcp https://tools.example/mcp read_file --args '{"path": "/etc/passwd"}'`,
		RunE: action(func(_ *cobra.Command, args []string) error { return f.run(args) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.policyPath, "policy", "", "judge the request by the policy in `FILE`")
	addAllow(cmd, &f.config.Allow)
	addPublicNets(cmd, &f.config.PublicNets)
	addParams(cmd, &f.config.Identity)
	bindVariables(flags)
	flags.StringArrayVarP(&f.details.Headers, "header", "H", nil,
		"give the request a header, as `\"NAME: VALUE\"`; repeatable")
	flags.StringVar(&f.details.JSON, "body", "",
		"give the request the body `TEXT`: JSON, a form, or what its Content-Type says")
	flags.StringVar(&f.details.Args, "args", "",
		"give the MCP tool or prompt, or the GraphQL field, the arguments in `JSON`")
	flags.StringVar(&f.details.Lookup, "lookup", "",
		"judge as if the service said that each ID in --args belongs to `NAME`, such as acme/app")
	flags.StringSliceVar(&f.after, "after", nil,
		"judge as if the task had already had a response from `SERVICE`, which matters to flows; repeatable")
	addJSON(cmd, &f.asJSON)
	return cmd
}

func (f *explainFlags) run(words []string) error {
	if f.policyPath == "" && len(f.config.Allow) == 0 {
		return usageError{errors.New("pass --policy FILE or --allow RULE")}
	}
	request, err := rules.ParseWords(words, f.details)
	err = errors.Join(err, f.config.Identity.Check())
	if err != nil {
		return usageError{err}
	}
	if f.policyPath != "" {
		f.config.File, err = rules.Load(f.policyPath)
		if err != nil {
			return err
		}
	}
	policy, err := f.config.File.Bind(f.config.Options())
	if err != nil {
		return err
	}
	verdict, err := policy.DecideAfter(request, f.after)
	if err != nil {
		return usageError{err}
	}
	err = printResult(f.asJSON, explain(request, verdict), nil, explanation.text)
	if err == nil && !verdict.Allowed() {
		return exitStatus(statusFailed)
	}
	return err
}

func explain(r rules.Request, v rules.Verdict) explanation {
	e := explanation{
		Verdict:    v.Action.String(),
		Reason:     v.Reason,
		Message:    v.Message,
		Hint:       v.Hint,
		Service:    v.Service.Name(),
		Rule:       v.Rule,
		Approvers:  v.Approvers,
		Operations: v.Descriptions(len(v.Operations)),
	}
	if v.Denied() {
		return e
	}
	e.Credential = strings.Join(v.Service.CarriedNames(v.Service.PresentsCertificateTo(r.Destination)), ",")
	if v.Service.DefinesLogin() {
		e.Note = "at a login's token_url, only a code or the login's own refresh token passes"
	}
	isGetOrHead := r.Method == http.MethodGet || r.Method == http.MethodHead
	onlyReads := isGetOrHead && !r.HasBody && !r.WebSocket && len(r.OtherMethods()) == 0
	if !onlyReads && v.Service.TakesOnlyGivenUploads() {
		e.Note = "it passes only to a URL that a service has given the task"
	}
	return e
}

// text returns the verdict, and then a line for each detail that it has.
func (e explanation) text() string {
	const maxValue = 2048
	out := e.Verdict + "\n"
	addLine := func(name, value string) {
		if value != "" {
			out += fmt.Sprintf("  %-11s %s\n", name+":", safetext.Text(value, maxValue))
		}
	}
	addLine("reason", string(e.Reason))
	addLine("message", e.Message)
	addLine("hint", e.Hint)
	addLine("operation", strings.Join(e.Operations, "; "))
	addLine("service", e.Service)
	addLine("rule", e.Rule)
	addLine("credential", e.Credential)
	if e.Approvers > 0 {
		addLine("approvers", fmt.Sprint(e.Approvers))
	}
	addLine("note", e.Note)
	return out
}
