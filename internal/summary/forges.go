package summary

import (
	"bytes"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/git/gitwire"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// This file reads pushes, pull requests and merge requests out of excerpts.

const pushEndpoint = "git-receive-pack"

// addPush notes the refs that a server has accepted. It answers 200 also when it rejects them all.
func (a *Activity) addPush(e *proxy.Event) {
	operations := e.Verdict.Operations
	if len(operations) == 0 {
		sent := &e.Excerpt.Request
		// A push that cannot be read has no operations, and its report still names the refs.
		push, _ := gitwire.ReadPush(sent.Header, bytes.NewReader(sent.Bytes()), func(int64) error { return nil })
		operations = push.Operations
	}
	isProbe := len(operations) > 0 && !slices.ContainsFunc(operations, isWrite)
	if isProbe || hasFailed(e) {
		return
	}
	repository := e.Request.Authority() + git.BareRepository(path.Dir(e.Request.Path()))
	a.addReport(repository, operations, e.Excerpt.Response.Decoded())
}

// addReport notes what a server's report says of the operations of a push.
func (a *Activity) addReport(repository string, operations []rules.Operation, report []byte) {
	accepted, isWhole := gitwire.ReadReport(report)
	deletes := map[string]bool{}
	for _, o := range operations {
		if o.Verb == rules.GitDelete {
			deletes[o.Name] = true
		}
	}
	deleted := slices.DeleteFunc(slices.Clone(accepted), func(ref string) bool { return !deletes[ref] })
	pushed := slices.DeleteFunc(accepted, func(ref string) bool { return deletes[ref] })
	if len(pushed) > 0 {
		a.add(&a.pushes, fmt.Sprintf("pushed to %s: %s", repository, listRefs(pushed)))
	}
	if len(deleted) > 0 {
		a.add(&a.pushes, fmt.Sprintf("deleted from %s: %s", repository, listRefs(deleted)))
	}
	// A client can ask for no report, or hang up before it. That must not hide its push.
	if !isWhole {
		a.add(&a.pushes, fmt.Sprintf("sent a push to %s, whose result is not known in full", repository))
	}
}

func listRefs(refs []string) string {
	if more := len(refs) - maxListed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(refs[:maxListed], ", "), more)
	}
	return strings.Join(refs, ", ")
}

// proposalNoun says what a POST to a path with that last segment, or a mutation of that name, opens at GitHub,
// Gitea, GitLab or Bitbucket. It is empty for any other.
func proposalNoun(name string) string {
	switch name {
	case "pulls", "pullrequests", "pull-requests", "createPullRequest":
		return "pull request"
	case "merge_requests", "mergeRequestCreate":
		return "merge request"
	}
	return ""
}

// addRESTProposal notes a pull or merge request that a REST API has created.
func (a *Activity) addRESTProposal(e *proxy.Event, noun string) {
	created := gjson.ParseBytes(e.Excerpt.Response.Decoded())
	a.addProposal(e, noun, created, e.Request.Authority()+path.Dir(e.Request.Path()))
}

// addMutations notes a GraphQL request, unless its response says that all of it failed.
func (a *Activity) addMutations(e *proxy.Event, operations []rules.Operation) {
	response := gjson.ParseBytes(e.Excerpt.Response.Decoded())
	var results []gjson.Result
	for _, result := range response.Get("data").ForEach {
		// GitLab reports a failure inside the result.
		if result.Type != gjson.Null && !result.Get("errors.0").Exists() {
			results = append(results, result)
		}
	}
	if len(results) == 0 && (response.Get("errors.0").Exists() || response.Get("data.*.errors.0").Exists()) {
		return
	}
	noun := proposalNoun(operations[0].Name)
	// With aliases, a result cannot be matched to one of several operations.
	if noun == "" || len(operations) > 1 || len(results) != 1 {
		a.add(&a.writes, e.Request.Authority())
		return
	}
	a.addProposal(e, noun, firstMember(results[0], "pullRequest", "mergeRequest"), e.Request.Authority())
}

// firstMember returns the first of the named members that an object has.
func firstMember(object gjson.Result, names ...string) gjson.Result {
	for _, name := range names {
		if member := object.Get(name); member.Exists() {
			return member
		}
	}
	return gjson.Result{}
}

// addProposal notes a new pull or merge request, by its URL or else by its number and place.
func (a *Activity) addProposal(e *proxy.Event, noun string, created gjson.Result, place string) {
	page := firstMember(created, "html_url", "web_url", "webUrl", "url").Str
	number := firstMember(created, "number", "iid").Int()
	switch {
	case isPageOf(page, e.Request.Host):
		a.add(&a.proposals, fmt.Sprintf("opened %s %s", noun, page))
	case number > 0:
		a.add(&a.proposals, fmt.Sprintf("opened %s %d at %s", noun, number, place))
	default:
		a.add(&a.proposals, fmt.Sprintf("opened a %s at %s", noun, place))
	}
}

// isPageOf reports whether a URL is on the site of an API's host. A sandbox may own a host that the policy
// allows, and must not get a link to another site into the summary.
func isPageOf(page string, api rules.Host) bool {
	u, err := url.Parse(page)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.User != nil || strings.ContainsAny(page, " ?#") {
		return false
	}
	return u.Hostname() == api.String() || "api."+u.Hostname() == api.String()
}
