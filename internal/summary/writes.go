package summary

import (
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol/graphql/graphqlwire"
	"github.com/exeat/exeat/internal/protocol/mcp/mcpwire"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// This file tells the requests that changed something from those that only read. It goes by methods, paths and
// responses, and no verdict depends on it.

// WantsExcerpt reports whether only its bodies can say what a POST has done.
func (*Activity) WantsExcerpt(r rules.Request, v rules.Verdict) bool {
	if len(v.Operations) > 0 {
		return slices.ContainsFunc(v.Operations, func(o rules.Operation) bool {
			return o.Verb == rules.GitPush || o.Verb == rules.GitDelete || o.Verb == rules.GraphQLMutation
		})
	}
	last := path.Base(r.Path())
	return last == pushEndpoint || last == "graphql" || last == "mcp" || proposalNoun(last) != ""
}

// AddRequest notes a request that is over, if it was a write that its origin took or may have taken.
func (a *Activity) AddRequest(e proxy.Event) {
	if e.InConnection {
		a.addOperations(&e)
		return
	}
	if !e.Address.IsValid() || e.Verdict.Denied() || !mayWrite(&e.Request) {
		return
	}
	last := path.Base(e.Request.Path())
	if e.Excerpt != nil && last == pushEndpoint {
		a.addPush(&e)
		return
	}
	if hasFailed(&e) || isReadingPost(&e) {
		return
	}
	operations := operationsOf(&e, last)
	switch {
	case len(operations) > 0 && !slices.ContainsFunc(operations, isWrite):
	case e.Excerpt != nil && len(operations) > 0 && operations[0].Verb.Protocol() == "graphql":
		a.addMutations(&e, operations)
	case e.Excerpt != nil && e.Status == http.StatusCreated && proposalNoun(last) != "":
		a.addRESTProposal(&e, proposalNoun(last))
	default:
		a.add(&a.writes, e.Request.Authority())
	}
}

// add adds a text to one of a's lists.
func (a *Activity) add(list *tally, text string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	list.add(text)
}

// mayWrite reports whether a request has a method, or an override of it, that can change something.
func mayWrite(r *rules.Request) bool {
	return isUnsafe(r.Method) || slices.ContainsFunc(r.OtherMethods(), isUnsafe)
}

func isUnsafe(method string) bool {
	switch method {
	case "", "GET", "HEAD", "OPTIONS", "TRACE", "CONNECT", "QUERY", "SEARCH", "PROPFIND", "REPORT":
		return false
	}
	return true
}

// hasFailed reports whether a response says that its request was not taken. A site may answer a form that it has
// taken with a redirect. A client that hangs up or exits before the response must not hide its write.
func hasFailed(e *proxy.Event) bool {
	isSuccess := e.Status/100 == 2 || e.Status == http.StatusFound || e.Status == http.StatusSeeOther
	isCutShort := e.Status == 0 || e.Verdict.Reason == rules.TaskEnded || e.Verdict.Reason == rules.Killed
	return !isSuccess && !isCutShort
}

var (
	// readingEnds end the paths at which a POST fetches from git, logs in, gets a token or asks a model.
	readingEnds = []string{
		"/git-upload-pack", "/git-upload-archive", "/info/lfs/objects/batch", "/info/lfs/locks/verify",
		"/token", "/access_token", "/tokeninfo", "/device/code", "/deviceauth/usercode", "/chat/completions",
	}
	// readingParts are in the paths of npm's audits, and of Hugging Face's listings of files.
	readingParts = []string{"/-/npm/v1/security/", "/paths-info/"}
	// modelRoutes are the last segments at which a service with a meter is asked, whether or not it reports tokens.
	modelRoutes = []string{
		"messages", "count_tokens", "responses", "input_tokens", "compact", "completions", "embeddings",
		"moderations", "interactions", "search",
	}
)

// isReadingPost reports whether e is a POST to a route that is known to store nothing for the user.
func isReadingPost(e *proxy.Event) bool {
	if e.Request.Method != http.MethodPost {
		return false
	}
	route := strings.TrimSuffix(e.Request.Path(), "/")
	if e.Verdict.Service.Meter() != "" {
		last := path.Base(route)
		// Google's calls have the form MODEL:METHOD.
		if e.Usage.Tokens() > 0 || slices.Contains(modelRoutes, last) || strings.Contains(last, ":") {
			return true
		}
	}
	return slices.ContainsFunc(readingEnds, func(end string) bool { return strings.HasSuffix(route, end) }) ||
		slices.ContainsFunc(readingParts, func(part string) bool { return strings.Contains(route, part) })
}

// operationsOf returns the operations that the policy has judged, or else those in the excerpt. A request with
// none counts as a write. last is the end of its path.
func operationsOf(e *proxy.Event, last string) []rules.Operation {
	switch {
	case len(e.Verdict.Operations) > 0:
		return e.Verdict.Operations
	case last == "mcp" && e.Request.Method == http.MethodDelete:
		return []rules.Operation{{Verb: rules.MCPSession}}
	case e.Excerpt == nil:
		return nil
	}
	sent := &e.Excerpt.Request
	switch last {
	case "graphql":
		_, query, _ := strings.Cut(e.Request.Target, "?")
		operations, _ := graphqlwire.Read(sent.Header, query, sent.Decoded()) // After an error there are none.
		return operations
	case "mcp":
		messages, _ := mcpwire.Read(sent.Header, sent.Decoded()) // After an error there are none.
		return messages.Operations
	}
	return nil
}

func isWrite(o rules.Operation) bool {
	switch o.Verb {
	case rules.GitFetch, rules.GitPrepare, rules.GraphQLQuery, rules.GraphQLSubscription,
		rules.MCPSession, rules.MCPResource, rules.MCPPrompt:
		return false
	}
	return true
}
