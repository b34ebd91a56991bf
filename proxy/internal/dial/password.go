package dial

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/upstream"
)

// maxErrorPage is how much of an error page is searched for the password.
const maxErrorPage = 256 << 10

// ParentAuthorization returns the Proxy-Authorization header for the parent proxy. It is empty if none is needed.
func (d *Dialer) ParentAuthorization() string { return d.parent.Authorization() }

// CheckParentResponse returns a *ParentError if a response that came through the parent proxy rejects the
// gateway's password or quotes it. Otherwise the body is left to be read from its start.
func (d *Dialer) CheckParentResponse(response *http.Response) error {
	if response.StatusCode == http.StatusProxyAuthRequired || repeatsPassword(response, d.parent.Proxy.User) {
		return &ParentError{Status: response.StatusCode}
	}
	return nil
}

// repeatsPassword looks at an error page, in which a proxy may quote the request's
// headers. It leaves the body to be read again.
func repeatsPassword(response *http.Response, user *url.Userinfo) bool {
	password, _ := user.Password()
	if password == "" || response.StatusCode < http.StatusBadRequest {
		return false
	}
	page, err := io.ReadAll(io.LimitReader(response.Body, maxErrorPage))
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(page), response.Body), response.Body}
	// Its longest run of letters and digits survives any escaping.
	runs := strings.FieldsFunc(upstream.BasicToken(user), func(c rune) bool { return strings.ContainsRune("+/=", c) })
	longest := slices.MaxFunc(runs, func(a, b string) int { return len(a) - len(b) })
	return err != nil || strings.Contains(fmt.Sprint(response.Header, string(page)), longest)
}
