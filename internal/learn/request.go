// Package learn holds policies against audit logs: it writes the policy for what a log has
// seen, and finds the requests that a policy would decide differently. A log may be hostile
// and of any size, so its text is never trusted and all that is kept of it is bounded.
package learn

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

const (
	// maxText is where the log cuts a path or a list of operations.
	maxText = 2048
	// followRule marks the record of a hop that the gateway made by itself.
	followRule = "redirects: follow"
)

var formats = map[rules.Verb]rules.Format{
	rules.GitFetch: rules.LFSBatch, rules.GitUpload: rules.LFSBatch, rules.GitPrepare: 0,
	rules.GitPush: rules.ReceivePack, rules.GitDelete: rules.ReceivePack, rules.GitOption: rules.ReceivePack,
	rules.GraphQLQuery: rules.GraphQL, rules.GraphQLMutation: rules.GraphQL, rules.GraphQLSubscription: rules.GraphQL, rules.GraphQLPersisted: rules.GraphQL,
	rules.MCPTool: rules.MCP, rules.MCPResource: rules.MCP, rules.MCPPrompt: rules.MCP, rules.MCPSession: rules.MCP, rules.MCPMethod: rules.MCP,
}

var repeats = regexp.MustCompile(` \(\d+ times\)$`)

// requestOf rebuilds a request as far as its record goes. It is false if that is cut or malformed.
func requestOf(r audit.Record) (request rules.Request, whole bool) {
	host, err := rules.ParseHost(r.Host)
	if err != nil || r.Port == 0 || len(r.Path) >= maxText || len(r.Operation) >= maxText || len(r.Method) > maxText || strings.Contains(r.Path, "?") {
		return request, false
	}
	request.Destination = rules.Destination{Host: host, Port: r.Port, TLS: r.Protocol == "https" || r.Protocol == "tls"}
	request.Method, request.Target = r.Method, r.Path
	for word := range strings.SplitSeq(r.Operation, ",") {
		protocol, rest, isOperation := strings.Cut(repeats.ReplaceAllString(word, ""), " ")
		kind, name, _ := strings.Cut(rest, " ")
		verb := rules.Verb(protocol + " " + kind)
		switch format, known := formats[verb]; {
		case word == "":
		case known:
			request.Read, request.Operations = request.Read|format, append(request.Operations, rules.Operation{Verb: verb, Name: name})
		case isOperation || request.Operations != nil:
			return request, false
		case word == "WS":
			request.WebSocket = true
		default:
			request.Overrides = append(request.Overrides, word)
		}
	}
	if isRead(r.Method) && request.Operations != nil {
		request.Target += impliedQuery(request.Operations[0].Verb, r.Path)
	}
	// A request that was refused has sent nothing, whatever it had.
	request.HasBody = !request.WebSocket && (r.Sent > 0 || r.Method == "POST" && (request.Read != 0 || r.Verdict != "allow"))
	return request, true
}

// impliedQuery is the part of a GET's query that told its operation.
func impliedQuery(verb rules.Verb, path string) string {
	if verb == rules.GitPrepare && strings.HasSuffix(path, "/info/refs") {
		return "?service=git-receive-pack"
	} else if formats[verb] == rules.GraphQL {
		return "?query"
	}
	return ""
}

func isRead(method string) bool { return method == "GET" || method == "HEAD" }

// wentOut reports whether a request passed every guard and reached its origin.
func wentOut(r audit.Record) bool {
	if r.Verdict == "allow" {
		return r.Reason == "" || r.Address != ""
	}
	return r.Verdict == "deny" && r.Address != "" && r.Host != "" && slices.Contains([]rules.Reason{rules.RedirectDenied, rules.TaskEnded, rules.Killed}, r.Reason)
}

// An identity is what a policy can take from a task.
type identity struct{ task, agent, user string }

func identityOf(r audit.Record) identity { return identity{r.Task, r.Agent, r.User} }

// maxBound policies are kept for the tasks of a log. Past that they are bound afresh.
const maxBound = 64

// A judge binds a policy file as each task of a log would have had it.
type judge struct {
	file    *rules.File
	options rules.Options
	// sample is for a made-up identity, and serves all unless the policy is personal.
	sample   *rules.Policy
	personal bool
	bound    map[identity]*rules.Policy
}

func newJudge(file *rules.File, options rules.Options) (j *judge, err error) {
	j = &judge{file: file, options: options, bound: map[identity]*rules.Policy{}}
	if j.sample, err = j.bind(identity{"a", "a", "a"}); err != nil {
		return nil, err
	}
	other, err := j.bind(identity{"b", "b", "b"})
	j.personal = err != nil || other.Digest() != j.sample.Digest()
	return j, nil
}

func (j *judge) bind(who identity) (*rules.Policy, error) {
	options := j.options
	options.Params = map[string]string{"task": who.task, "agent": who.agent, "user": who.user}
	for name, value := range maps.All(j.options.Params) {
		if value != "" {
			options.Params[name] = value
		}
	}
	return j.file.Bind(options)
}

// policy is nil for a task that could not have started with it.
func (j *judge) policy(who identity) *rules.Policy {
	if !j.personal {
		return j.sample
	}
	p, known := j.bound[who]
	if !known {
		if len(j.bound) == maxBound {
			clear(j.bound)
		}
		p, _ = j.bind(who)
		j.bound[who] = p
	}
	return p
}

// decide gives the most hopeful verdict.
func (j *judge) decide(who identity, r rules.Request) (v rules.Verdict) {
	if p := j.policy(who); p != nil {
		v, _ = p.DecideRecorded(r)
	}
	return v
}

// askOnce spares the tools a question for each policy that is bound.
func askOnce(find func(string) (rules.Mirror, error)) func(string) (rules.Mirror, error) {
	if find == nil {
		return nil
	}
	mirrors, faults := map[string]rules.Mirror{}, map[string]error{}
	return func(preset string) (rules.Mirror, error) {
		if _, asked := mirrors[preset]; !asked {
			mirrors[preset], faults[preset] = find(preset)
		}
		return mirrors[preset], faults[preset]
	}
}
