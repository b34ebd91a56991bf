package broker

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/contentcoding"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// Some APIs answer an ordinary call with a key of their own: GitHub describes a repository
// with a token that clones it, and STS exists to hand out keys. The broker cannot know such a
// key in advance, so it goes by the name of the field.

// awsKeyFields hold the keys and tokens that AWS's services give out.
var awsKeyFields = []string{
	"SecretAccessKey", "secretAccessKey", "SessionToken", "sessionToken", "SecretKey", "authorizationToken",
}

var s3Scope = lazy.Regexp(`(?i)^(\S+ )?credential=[^/]*/\d{8}/[^/]*/s3[a-z-]*/aws4_request`)

// secretFields returns the names of the fields that are overwritten in the answer to r.
func secretFields(service *rules.Service, r *http.Request) []string {
	if !service.Authenticates() && !service.DefinesLogin() {
		return nil
	}
	names := service.SecretFields()
	if service.DefinesLogin() {
		names = slices.Concat(names, loginTokenFields)
	}
	if service.Signs() && !isForS3Data(r) {
		names = slices.Concat(names, awsKeyFields)
	}
	if revealed := service.RevealedFields(); len(names) > 0 && len(revealed) > 0 {
		isRevealed := func(name string) bool { return slices.Contains(revealed, name) }
		names = slices.DeleteFunc(slices.Clone(names), isRevealed)
	}
	return names
}

// isForS3Data reports whether r is signed for S3 and is none of its calls that return keys.
// An object is the user's own data, and must arrive as it was stored.
func isForS3Data(r *http.Request) bool {
	query := strings.ToLower(unescape(r.URL.RawQuery))
	// What follows the first comma of the header may be anything that the client likes.
	signature, _, _ := strings.Cut(r.Header.Get("Authorization"), ",")
	if signature == "" {
		signature = "credential=" + r.URL.Query().Get("X-Amz-Credential")
	}
	isCreateSession := slices.ContainsFunc(queryPairs(query), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return name == "session"
	})
	isControlAPI := strings.Contains(strings.ToLower(unescape(pathOf(r))), "/v20180820/")
	// STS takes a POST, and some stores serve it at the address of S3.
	return s3Scope().MatchString(signature) && isRead(r) && !isCreateSession && !isControlAPI
}

// isFile reports whether a response is stored content, and not an API's description of something.
func isFile(r *http.Response) bool {
	return r.Header["Content-Disposition"] != nil || fileType().MatchString(r.Header.Get("Content-Type"))
}

var fileType = lazy.Regexp(`^application/(octet-stream|x-git-|vnd\.github(\.v3)?\.(diff|patch|raw))`)

// decompress gives a response in gzip a plain body, since a field cannot be overwritten in
// compressed data. It reports whether the body is plain now.
func decompress(r *http.Response) bool {
	coding := codings(r.Header)
	if len(coding) == 0 {
		return true
	}
	if len(coding) > 1 || !contentcoding.IsGzip(coding[0]) || r.StatusCode == http.StatusPartialContent {
		return false
	}
	r.Body = readCloser{&gunzipper{from: r.Body}, r.Body}
	r.ContentLength = -1
	r.Header.Del("Content-Encoding")
	r.Header.Del("Content-Length")
	dropDigests(r.Header)
	return true
}

// A gunzipper reads gzip's header at its first Read, so that a slow body does not hold up the response's head.
type gunzipper struct {
	from    io.Reader
	decoded io.Reader
}

func (g *gunzipper) Read(p []byte) (int, error) {
	if g.decoded == nil {
		decoded, err := contentcoding.NewReader(g.from, "gzip")
		if err != nil {
			return 0, err
		}
		g.decoded = decoded
	}
	return g.decoded.Read(p)
}

// dropDigests removes the headers that describe the bytes of a body which has been changed.
func dropDigests(header http.Header) {
	for _, name := range [...]string{"Content-Md5", "Content-Digest", "X-Amz-Crc32", "X-Ms-Content-Crc64"} {
		delete(header, name)
	}
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "X-Amz-Checksum-") })
}
