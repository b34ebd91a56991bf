package grant

import (
	"net/http"
	"strings"

	"github.com/exeat/exeat/rules"
)

const pushEndpoint = "/git-receive-pack"

// unreadPush returns the repository's path if r is part of a git push whose refs are not known.
func unreadPush(r rules.Request) (repository string, isPush bool) {
	if r.Read != 0 {
		return "", false
	}
	if repository, isListing := strings.CutSuffix(r.Target, "/info/refs?service=git-receive-pack"); isListing {
		return repository, true
	}
	return strings.CutSuffix(r.Path(), pushEndpoint)
}

// IsUnreadPush reports whether a request is part of a git push that was refused before it named its refs. A rule
// for its method and path would let every ref be pushed or deleted, so it needs [Refused.Branch].
func IsUnreadPush(r rules.Request) bool {
	_, isPush := unreadPush(r)
	return isPush
}

// asPushOfBranch turns a push whose refs are not known into one of r.Branch. It reports false if there is no such
// branch. Any other refusal keeps its request.
func (r Refused) asPushOfBranch() (Refused, bool) {
	repository, isPush := unreadPush(r.Wanted)
	if !isPush {
		r.Branch = ""
		return r, true
	}
	r.Wanted = rules.Request{
		Destination: r.Wanted.Destination,
		Method:      http.MethodPost,
		Target:      repository + pushEndpoint,
		HasBody:     true,
		Read:        rules.ReceivePack,
		Operations:  []rules.Operation{{Verb: rules.GitPush, Name: "refs/heads/" + r.Branch}},
	}
	return r, r.Branch != ""
}
