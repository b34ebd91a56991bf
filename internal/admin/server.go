// Package admin is how the control commands reach gateways: HTTP on one Unix
// socket for each process, in a directory that only their user can enter.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/exeat/exeat/internal/export"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

const maxRequestSize = 1 << 20

// ErrNoTask says that no task with that id is running.
var ErrNoTask = errors.New("no such task is running")

// A StartRequest asks for a task under one of a gateway's policies.
type StartRequest struct {
	task.Identity
	Policy string        `json:"policy"`
	TTL    time.Duration `json:"ttl,omitempty"`
	// Export, if set, is the absolute path at which the caller will write the files.
	Export string `json:"export,omitempty"`
}

// Started has all that a new task's sandbox needs.
type Started struct {
	ID    string            `json:"id"`
	Env   map[string]string `json:"env"`
	Trust export.Trust      `json:"trust"`
	Files []rules.SetupFile `json:"files,omitempty"`
	// Notices are for whoever starts the task.
	Notices []string `json:"notices,omitempty"`
}

// A Gateway is what a socket controls.
type Gateway interface {
	// Policies names those under which it starts tasks.
	Policies() []string
	StartTask(StartRequest) (Started, error)
	Tasks() []*task.Task
	// FollowCA brings the exported files up to date with the stored CA.
	FollowCA() error
}

// A Server is one process's socket.
type Server struct {
	http   *http.Server
	path   string
	served chan struct{}
}

// Listen serves g in the state directory until Close.
func Listen(state string, g Gateway) (*Server, error) {
	l, path, err := listen(state)
	if err != nil {
		return nil, err
	}
	s := &Server{path: path, served: make(chan struct{}), http: &http.Server{
		Handler:           http.MaxBytesHandler(routes(g), maxRequestSize),
		ReadHeaderTimeout: callTimeout,
		ErrorLog:          log.New(io.Discard, "", 0),
	}}
	go func(l net.Listener) {
		defer close(s.served)
		_ = s.http.Serve(l)
	}(l)
	return s, nil
}

// Close lets the answers that are under way go out.
func (s *Server) Close() {
	removeSocket(s.path)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = s.http.Shutdown(ctx), s.http.Close()
	<-s.served
}

func routes(g Gateway) http.Handler {
	mux := http.NewServeMux()
	withTask := func(handle func(http.ResponseWriter, *http.Request, *task.Task)) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			for _, t := range g.Tasks() {
				if t.Info().ID == r.PathValue("id") {
					handle(w, r, t)
					return
				}
			}
			http.Error(w, ErrNoTask.Error(), http.StatusNotFound)
		}
	}
	mux.HandleFunc("GET /v1/policies", func(w http.ResponseWriter, _ *http.Request) { reply(w, g.Policies(), nil) })
	mux.HandleFunc("POST /v1/ca/follow", func(w http.ResponseWriter, _ *http.Request) { reply(w, struct{}{}, g.FollowCA()) })
	mux.HandleFunc("GET /v1/tasks", func(w http.ResponseWriter, _ *http.Request) {
		infos := []task.Info{}
		for _, t := range g.Tasks() {
			infos = append(infos, t.Info())
		}
		reply(w, infos, nil)
	})
	mux.HandleFunc("POST /v1/tasks", func(w http.ResponseWriter, r *http.Request) {
		var request StartRequest
		var started Started
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&request)
		if err == nil {
			started, err = g.StartTask(request)
		}
		reply(w, started, err)
	})
	mux.HandleFunc("DELETE /v1/tasks/{id}", withTask(func(w http.ResponseWriter, _ *http.Request, t *task.Task) {
		reply(w, t.Info(), t.End(errors.New("it was ended with exeat task end")))
	}))
	// The headers come at once, and the body ends when the task does.
	mux.HandleFunc("GET /v1/tasks/{id}/end", withTask(func(w http.ResponseWriter, r *http.Request, t *task.Task) {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-t.Context().Done():
		case <-r.Context().Done():
		}
	}))
	return mux
}

func reply[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}
