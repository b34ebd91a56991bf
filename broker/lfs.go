package broker

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// maxBatchReply leaves 4 KiB for each of the thousand objects that a batch may have.
const maxBatchReply = 4 << 20

// batchPath matches the path of an LFS batch. Rails also accepts it with a format after it.
var batchPath = lazy.Regexp(`/info/lfs/objects/batch(\.[^/]*)?$`)

func isLFSBatch(service *rules.Service, r *http.Request) bool {
	if !service.Authenticates() || r.Method != http.MethodPost {
		return false
	}
	return slices.ContainsFunc(rules.Readings(pathOf(r)), batchPath().MatchString)
}

// keepLFSTokens replaces the tokens that an LFS server issues for transfers: on its own host, as
// GitLab does, or on another, as GitHub does.
func (b *Broker) keepLFSTokens(service *rules.Service, dest rules.Destination, r *http.Response) error {
	body, err := readTokenReply(r, maxBatchReply)
	if err != nil {
		return err
	}
	collector := b.newTokenCollector(service)
	var kept bytes.Buffer
	done := 0
	for _, object := range gjson.GetBytes(body, "objects").ForEach {
		for _, action := range object.Get("actions").ForEach {
			header := action.Get("header.Authorization")
			_, token, _ := strings.Cut(header.Str, " ")
			// If the server echoes the gateway's own header, that is left for the scrubber to overwrite.
			if token == "" || header.Str == r.Request.Header.Get("Authorization") || header.Index < done {
				continue
			}
			placeholder := collector.keepForTransfer(dest, header.Str, action.Get("href").Str)
			if placeholder == token {
				continue
			}
			kept.Write(body[done:header.Index])
			kept.WriteString(`"` + schemeOf(header.Str) + " " + placeholder + `"`)
			done = header.Index + len(header.Raw)
		}
	}
	kept.Write(body[done:])
	return collector.finish(r, kept.Bytes())
}

// keepForTransfer returns what the client gets for the token in an action's header. server is the LFS server.
func (tc tokenCollector) keepForTransfer(server rules.Destination, authorization, href string) string {
	scheme, token, _ := strings.Cut(authorization, " ")
	target, err := url.Parse(href)
	switch {
	case err == nil && strings.EqualFold(target.Hostname(), server.Host.String()):
		return tc.keep(token)
	case strings.HasPrefix(scheme, "AWS4-"):
		// This is the signature of one transfer, like a signed URL, and opens nothing else.
		return token
	}
	return tc.keepForStorage(token, href, inAuthorization)
}

// schemeOf returns the scheme of an Authorization header, without what a JSON string would have to escape.
func schemeOf(authorization string) string {
	scheme, _, _ := strings.Cut(authorization, " ")
	return strings.Map(func(c rune) rune {
		if c <= ' ' || c > '~' || c == '"' || c == '\\' {
			return -1
		}
		return c
	}, scheme)
}
