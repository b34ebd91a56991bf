package callback

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/exeat/exeat/rules/credentials"
)

// A rig is a relay to a client that redirects once to its own port, and then to another site.
type rig struct {
	*Relay
	port uint16
	// holder has the port on the machine, until it is closed.
	holder net.Listener

	mu   sync.Mutex
	seen []string
}

func newRig(t *testing.T) *rig {
	holder, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{holder: holder, port: netip.MustParseAddrPort(holder.Addr().String()).Port()}
	client := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.seen = append(r.seen, request.RequestURI+request.Header.Get("Cookie"))
		next := "http://attacker.test/"
		if request.URL.Path == "/callback" {
			next = "/success"
		}
		http.SetCookie(w, &http.Cookie{Name: "planted", Value: "1"})
		http.Redirect(w, request, next, http.StatusFound)
	}))
	r.Relay = &Relay{
		Dial:     func(uint16) (net.Conn, error) { return net.Dial("tcp", client.Listener.Addr().String()) },
		Begin:    func(uint16) (func(int64, int64, error), error) { return func(int64, int64, error) {}, nil },
		HideCode: func(code string, _ []credentials.Callback) string { return strings.Repeat("x", len(code)) },
	}
	t.Cleanup(func() {
		_ = holder.Close()
		r.Close()
		client.Close()
	})
	return r
}

func (r *rig) update(listening ...uint16) {
	r.Update([]credentials.Callback{{Path: "/callback", Ports: []uint16{r.port}}}, listening)
}

// browse returns the status, the headers and the page that a browser gets.
func (r *rig) browse(t *testing.T, method, host, target string) string {
	t.Helper()
	address := fmt.Sprint("http://127.0.0.1:", r.port, target)
	request, err := http.NewRequestWithContext(t.Context(), method, address, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Host = fmt.Sprint(host, ":", r.port)
	request.Header.Set("Cookie", "session=of-another-local-site")
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, response.Header, string(page))
}

func TestOnlyACallbackGoesInAndNothingComesOut(t *testing.T) {
	r := newRig(t)
	r.update(r.port)
	if len(r.servers) != 0 {
		t.Fatal("the relay has a port that is busy")
	}
	_ = r.holder.Close()
	r.update(r.port)

	page := r.browse(t, http.MethodGet, "localhost", "/callback?code=real&code=again&id_token=real&state=s")
	if !strings.HasPrefix(page, "200") || strings.Contains(page, "attacker") || strings.Contains(page, "planted") {
		t.Errorf("the browser got %s", page)
	}
	for _, c := range [][3]string{
		{http.MethodGet, "localhost", "/?code=c"},
		{http.MethodGet, "localhost", "/callbacks?code=c"},
		{http.MethodGet, "localhost", "/callback"},
		{http.MethodPost, "localhost", "/callback?code=c"},
		{http.MethodGet, "rebound.test", "/callback?code=c"},
	} {
		if page := r.browse(t, c[0], c[1], c[2]); !strings.HasPrefix(page, "404") {
			t.Errorf("%s: the browser got %s", c, page)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.seen, []string{"/callback?code=xxxx&state=s", "/success"}) {
		t.Errorf("the client saw %q", r.seen)
	}
}

func TestAPortIsTakenOnlyWhileItsClientListens(t *testing.T) {
	r := newRig(t)
	_ = r.holder.Close()
	const otherPort = 5432
	r.update(r.port, otherPort)
	if r.servers[r.port] == nil || len(r.servers) != 1 {
		t.Fatalf("the relay has %d ports", len(r.servers))
	}
	r.Update([]credentials.Callback{{Path: "/callback"}}, []uint16{otherPort})
	if len(r.servers) != 0 {
		t.Errorf("the relay still has %d ports", len(r.servers))
	}
}
