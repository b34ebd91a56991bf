// Package dashboard is the page on which people watch tasks and answer approvals. It
// has no authority of its own: each action goes through the admin API as the person who
// took it, and history comes from the audit log, so no browser can delay traffic.
package dashboard

import (
	"embed"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/auth"
	"github.com/exeat/exeat/internal/admin/server"
	"github.com/exeat/exeat/internal/audit"
)

const (
	root = "/dashboard/"

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"require-trusted-types-for 'script'; trusted-types 'none'"
)

//go:embed web
var web embed.FS

// A Gateway is what the dashboard of an admin listener needs besides the API.
type Gateway struct {
	// Access gives the access file as it is now.
	Access func() *auth.File
	// HasName reports whether a host name is the listener's.
	HasName func(host string) bool
	// Audit is the path of the log.
	Audit string
	// Record gets the record of each failed login and unknown session.
	Record func(audit.Record)
}

// A Dashboard serves the page and its calls. Only a local one must be closed.
type Dashboard struct {
	client client.Client
	// gateway has only Audit in a local dashboard.
	gateway     Gateway
	unrevoked   func() []string
	mux         *http.ServeMux
	sessions    sessionStore
	history     history
	suggestions suggestionCache
	failures    failureLog
}

// Local returns the dashboard of a state directory, to be served on loopback.
// unrevoked names the leases that a kill has left.
func Local(client client.Client, auditPath string, unrevoked func() []string) *Dashboard {
	d := &Dashboard{client: client.SkipUnresponsive(), gateway: Gateway{Audit: auditPath}, unrevoked: unrevoked}
	d.route()
	return d
}

// Wrap returns a handler that serves the dashboard, and passes other requests to an admin listener's API.
func Wrap(api http.Handler, g Gateway) http.Handler {
	d := &Dashboard{client: client.InProcess(api), gateway: g}
	d.route()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isPageLoad := r.URL.Path == "/" && strings.Contains(r.Header.Get("Accept"), "text/html")
		if isPageLoad || strings.HasPrefix(r.URL.Path+"/", root) {
			d.ServeHTTP(w, r)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}

func (d *Dashboard) isLocal() bool { return d.gateway.Access == nil }

// Link returns a new URL that logs in once. Its key is in the fragment, which a browser sends to no server.
func (d *Dashboard) Link(at net.Addr) string {
	return "http://" + at.String() + root + "#login=" + d.sessions.newLink()
}

func (d *Dashboard) route() {
	d.history.start(d.gateway.Audit)
	d.mux = http.NewServeMux()
	files, _ := fs.Sub(web, "web") // It fails only for a malformed name.
	d.mux.Handle("GET /{$}", http.RedirectHandler(root, http.StatusFound))
	d.mux.Handle("GET "+root, http.StripPrefix(root, http.FileServerFS(files)))
	d.mux.HandleFunc("GET "+root+"mode", func(w http.ResponseWriter, _ *http.Request) {
		server.Reply(w, map[string]bool{"local": d.isLocal()}, nil)
	})
	for name, handler := range map[string]http.HandlerFunc{
		"login":  d.login,
		"logout": loggedIn(d, (*call).logout),

		"who":       loggedIn(d, (*call).who),
		"state":     loggedIn(d, (*call).state),
		"overview":  loggedIn(d, (*call).overview),
		"records":   loggedIn(d, (*call).records),
		"tasks":     loggedIn(d, (*call).tasks),
		"task":      loggedIn(d, (*call).task),
		"policy":    loggedIn(d, (*call).policy),
		"refusals":  loggedIn(d, (*call).refusals),
		"approvals": loggedIn(d, (*call).approvals),
		"approval":  loggedIn(d, (*call).approval),

		"approve": loggedIn(d, (*call).approve),
		"reject":  loggedIn(d, (*call).reject),
		"grant":   loggedIn(d, (*call).grant),
		"decline": loggedIn(d, (*call).decline),
		"end":     loggedIn(d, (*call).end),
		"kill":    loggedIn(d, (*call).kill),
		"resume":  loggedIn(d, (*call).resume),
	} {
		d.mux.HandleFunc("POST "+root+"api/"+name, handler)
	}
}

// securityHeaders are on every response.
var securityHeaders = map[string]string{
	"Content-Security-Policy":      contentPolicy,
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// ServeHTTP serves the page and its calls. It refuses other host names, and calls from other origins.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range securityHeaders {
		w.Header().Set(name, value)
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case !d.isOwnHost(host):
		const message = "The dashboard does not answer to this host name. " +
			"Use its address, or a name in its certificate."
		http.Error(w, message, http.StatusMisdirectedRequest)
	case !isRead && !isFromOwnPage(r):
		const message = "only the dashboard's own page may call it; programs use the admin API"
		server.Reply(w, empty{}, api.Refuse(http.StatusForbidden, message))
	default:
		d.mux.ServeHTTP(w, r)
	}
}

// isOwnHost reports whether host names this listener. It guards against DNS rebinding, which is not
// possible with an address. Any port will do, since it may be a forwarded one.
func (d *Dashboard) isOwnHost(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.IsLoopback() || !d.isLocal()
	}
	return host == "localhost" || (!d.isLocal() && d.gateway.HasName(host))
}

// isFromOwnPage reports whether a request comes from the dashboard's own origin. The port must match
// too, since a sandbox may publish pages on another one.
func isFromOwnPage(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	scheme := "http://"
	if r.TLS != nil {
		scheme = "https://"
	}
	return r.Header.Get("Origin") == scheme+r.Host && (site == "" || site == "same-origin")
}
