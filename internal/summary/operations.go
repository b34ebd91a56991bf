package summary

import (
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/audit/show"
	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// This file reports the operations on connections with protocol postgres or ssh.

func isIntercepted(r audit.Record) bool {
	return r.Kind == audit.TCP && rules.Protocol(r.Protocol).HasOperations()
}

// describeIntercepted is [Describe] for such a connection, or for a request on it.
func describeIntercepted(r audit.Record) string {
	url := r.Protocol + "://" + show.HostPort(r) + r.Path
	if r.Operation == "" {
		return "connection to " + url
	}
	return url + ", " + r.Operation
}

// addOperations notes a request on such a connection, if it was a write that its origin took or may have taken.
func (a *Activity) addOperations(e *proxy.Event) {
	writes := slices.ContainsFunc(e.Request.Operations, func(o rules.Operation) bool { return !o.OnlyReads() })
	if !writes || !e.Address.IsValid() || !e.Verdict.Allowed() {
		return
	}
	if e.Excerpt != nil {
		repository := e.Request.Authority() + git.BareRepository(e.Request.Path())
		a.addReport(repository, e.Request.Operations, e.Excerpt.Response.Bytes())
		return
	}
	// A database undoes a statement that fails. A command that fails may have done any part of its work.
	if e.Request.Protocol == rules.SSH || e.Verdict.Message == "" {
		a.add(&a.writes, e.Request.Scheme()+"://"+e.Request.Authority()+e.Request.Path())
	}
}

// adviseOperations names the rules that a request on such a connection lacks. Only the service can have them.
func (a *adviser) adviseOperations(e *entry) []string {
	r := e.record
	policy, err := a.file.Bind(a.options)
	if err != nil || r.Reason != rules.OperationNotAllowed {
		return nil
	}
	refused := policy.Decide(e.wanted)
	if refused.Reason != rules.OperationNotAllowed || len(refused.Operations) == 0 {
		return nil
	}
	o := refused.Operations[0]
	if o.Verb == rules.GitPrepare {
		o = rules.Operation{Verb: rules.GitPush, Name: "refs/heads/BRANCH"}
	}
	g, ok := table.LearnOnConnection(r.Protocol, o.Verb, o.Name, "/"+strings.TrimPrefix(r.Path, "/"))
	rule := strings.TrimSpace(g.Rule + " " + g.Name)
	if !ok || g.Rule == "" || strings.ContainsAny(rule, "*$") || strings.Contains(r.Path, " ") {
		return nil
	}
	const format = "to permit it, add this under allow or ask of service %s in %s: %s"
	return []string{fmt.Sprintf(format, r.Service, a.policyName(), safetext.Text(yamlText(rule), maxLine))}
}
