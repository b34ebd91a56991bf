// Package callback brings the last redirect of an OAuth login from the user's browser to a client in a sandbox.
//
// A published port would do that too, but the browser would then run what the sandbox serves, and send it the
// cookies of localhost. Here only the callback's path and query go in, with a placeholder for its code, and
// nothing comes out.
package callback

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/exeat/exeat/rules/credentials"
)

const (
	// firstFreePort is the lowest port that Linux gives to a program that asks for any.
	firstFreePort = 32768
	// maxPorts bounds the machine's ports that a sandbox can occupy, and maxConnections the connections to each.
	maxPorts       = 8
	maxConnections = 16
	maxRedirects   = 3
	// clientTimeout allows for a client that answers only when the user has approved its login.
	clientTimeout = 10 * time.Minute
	headerTimeout = 10 * time.Second
)

// A Relay listens on the machine's loopback, on the ports at which clients in one sandbox wait for a callback.
// It is not safe for concurrent use.
type Relay struct {
	// Dial connects to a port on the sandbox's loopback.
	Dial func(port uint16) (net.Conn, error)
	// Begin records a callback, and returns the function that records its end.
	Begin func(port uint16) (done func(sent, received int64, err error), err error)
	// HideCode returns what the client gets in place of an authorization code that one of the callbacks has brought.
	HideCode func(code string, callbacks []credentials.Callback) string

	servers map[uint16]*http.Server
	serving sync.WaitGroup
}

// Update listens on those of the sandbox's listening ports that a callback may have, and on no others.
// A port that another program has, such as a second run, is tried again at the next call.
func (r *Relay) Update(callbacks []credentials.Callback, listening []uint16) {
	wanted := map[uint16][]credentials.Callback{}
	for _, port := range listening {
		for _, c := range callbacks {
			if slices.Contains(c.Ports, port) || (len(c.Ports) == 0 && port >= firstFreePort) {
				wanted[port] = append(wanted[port], c)
			}
		}
	}
	for port, server := range r.servers {
		if wanted[port] == nil {
			r.retire(server)
			delete(r.servers, port)
		}
	}
	for _, port := range slices.Sorted(maps.Keys(wanted)) {
		if r.servers[port] == nil && len(r.servers) < maxPorts {
			r.listen(port, wanted[port])
		}
	}
}

// retire frees a server's port. A client may stop listening before it answers, so the browser gets a moment more.
func (r *Relay) retire(server *http.Server) {
	const grace = 2 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil {
		_ = server.Close()
	}
}

// Close frees all ports.
func (r *Relay) Close() {
	r.Update(nil, nil)
	r.serving.Wait()
}

func (r *Relay) listen(port uint16, callbacks []credentials.Callback) {
	address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return
	}
	server := &http.Server{
		Handler:           &handler{relay: r, port: port, callbacks: callbacks},
		ReadHeaderTimeout: headerTimeout,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	server.SetKeepAlivesEnabled(false)
	if r.servers == nil {
		r.servers = map[uint16]*http.Server{}
	}
	r.servers[port] = server
	// Serve returns only when the server is retired.
	r.serving.Go(func() { _ = server.Serve(netutil.LimitListener(listener, maxConnections)) })
}

// A handler answers the browser on one port.
type handler struct {
	relay     *Relay
	port      uint16
	callbacks []credentials.Callback
	// busy lets one callback in at a time, so that a port which leads back out of the sandbox makes no loop.
	busy sync.Mutex
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	callbacks := h.callbacksAt(r.URL.Path)
	isCallback := r.Method == http.MethodGet && len(callbacks) > 0 && h.isOwnHost(r.Host)
	if !isCallback || (!query.Has("code") && !query.Has("error")) {
		http.Error(w, "Exeat passes only the callback of a login through this port.", http.StatusNotFound)
		return
	}
	if !h.busy.TryLock() {
		http.Error(w, "The client is busy with an earlier callback. Return to the terminal.", http.StatusConflict)
		return
	}
	defer h.busy.Unlock()
	done, err := h.relay.Begin(h.port)
	if err == nil {
		if query.Has("code") {
			query.Set("code", h.relay.HideCode(query.Get("code"), callbacks))
		}
		// The sandbox chose the URL that the user opened, and may have asked for tokens beside the code.
		query.Del("access_token")
		query.Del("id_token")
		target := r.URL.EscapedPath() + "?" + query.Encode()
		err = h.deliver(r, target)
		done(0, int64(len(target)), err)
	}
	if err != nil {
		text := fmt.Sprintf("Exeat could not complete the login: %v. Return to the terminal.", err)
		http.Error(w, text, http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintln(w, "Exeat has passed the login to the client in the sandbox. Return to the terminal.")
}

// callbacksAt lists the callbacks at or below whose path a request is. Some clients add an id of their own.
func (h *handler) callbacksAt(path string) []credentials.Callback {
	return slices.DeleteFunc(slices.Clone(h.callbacks), func(c credentials.Callback) bool {
		return !strings.HasPrefix(path+"/", strings.TrimSuffix(c.Path, "/")+"/")
	})
}

// isOwnHost reports whether host is this port on loopback. A site that has its name resolve there is not.
func (h *handler) isOwnHost(host string) bool {
	port := ":" + strconv.Itoa(int(h.port))
	return host == "localhost"+port || host == "127.0.0.1"+port
}

// deliver sends the callback to the client. It follows redirects to the same port, since some clients finish
// only when the browser has fetched their last page. Its errors quote nothing of the sandbox's.
func (h *handler) deliver(r *http.Request, target string) error {
	// The login goes on if the user closes the browser's tab.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), clientTimeout)
	defer cancel()
	dial := func(context.Context, string, string) (net.Conn, error) { return h.relay.Dial(h.port) }
	client := &http.Client{
		Transport: &http.Transport{
			DialContext:            dial,
			DisableKeepAlives:      true,
			MaxResponseHeaderBytes: 64 << 10,
		},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if next.URL.Scheme != "http" || !h.isOwnHost(next.URL.Host) || len(via) > maxRedirects {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.Host+target, nil)
	if err != nil {
		return errors.New("the callback's URL is not valid")
	}
	response, err := client.Do(request)
	if err != nil {
		return errors.New("the client in the sandbox did not answer")
	}
	defer response.Body.Close()
	const maxPage = 1 << 20
	_, _ = io.CopyN(io.Discard, response.Body, maxPage) // A client may fail if its page is not read.
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("the client in the sandbox answered %d", response.StatusCode)
	}
	return nil
}
