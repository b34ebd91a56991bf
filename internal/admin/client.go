package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/task"
)

const (
	// askTimeout is for questions, which a suspended gateway would leave hanging.
	askTimeout = 5 * time.Second
	// callTimeout is for orders, and outlasts a revocation.
	callTimeout = 30 * time.Second
)

// A Client reaches every gateway that shares a state directory.
type Client struct{ State string }

// Tasks lists the running tasks, oldest first. With an error it still has those
// of the gateways that answered.
func (c Client) Tasks(ctx context.Context) ([]task.Info, error) {
	lists, err := askAll[[]task.Info](ctx, c.State, "/v1/tasks")
	infos := append([]task.Info{}, slices.Concat(slices.Collect(maps.Values(lists))...)...)
	slices.SortFunc(infos, func(a, b task.Info) int { return a.Started.Compare(b.Started) })
	return infos, err
}

// Start starts a task at a gateway that has the policy. The policy may be left
// out where there is only one.
func (c Client) Start(ctx context.Context, request StartRequest) (Started, error) {
	offers, err := askAll[[]string](ctx, c.State, "/v1/policies")
	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(offers))...))))
	if request.Policy == "" && len(names) == 1 {
		request.Policy = names[0]
	}
	for _, socket := range slices.Sorted(maps.Keys(offers)) {
		if slices.Contains(offers[socket], request.Policy) {
			body, _ := json.Marshal(request)
			return call[Started](ctx, callTimeout, socket, http.MethodPost, "/v1/tasks", body)
		}
	}
	switch {
	case err != nil:
	case len(names) == 0:
		err = fmt.Errorf("no exeat serve is running with the state directory %s; start one, or pass its --state", c.State)
	case request.Policy == "":
		err = fmt.Errorf("there are several policies; pass --policy with one of %s", strings.Join(names, ", "))
	default:
		err = fmt.Errorf("no gateway has a policy named %q; pass --policy with one of %s", request.Policy, strings.Join(names, ", "))
	}
	return Started{}, err
}

// holders returns the sockets of the gateways that run a task.
func (c Client) holders(ctx context.Context, id string) (found []string, err error) {
	lists, err := askAll[[]task.Info](ctx, c.State, "/v1/tasks")
	for socket, infos := range lists {
		if slices.ContainsFunc(infos, func(info task.Info) bool { return info.ID == id }) {
			found = append(found, socket)
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	return nil, errors.Join(fmt.Errorf("task %q: %w; exeat task list shows those that are", id, ErrNoTask), err)
}

// End returns once the task's leases are revoked.
func (c Client) End(ctx context.Context, id string) error {
	holders, err := c.holders(ctx, id)
	for _, socket := range holders {
		_, failure := call[task.Info](ctx, callTimeout, socket, http.MethodDelete, "/v1/tasks/"+url.PathEscape(id), nil)
		err = errors.Join(err, failure)
	}
	return err
}

// Follow returns a channel that is closed when the task ends, its gateway dies
// or ctx ends.
func (c Client) Follow(ctx context.Context, id string) (<-chan struct{}, error) {
	holders, err := c.holders(ctx, id)
	if err != nil {
		return nil, err
	}
	body, err := send(ctx, holders[0], http.MethodGet, "/v1/tasks/"+url.PathEscape(id)+"/end", nil)
	if err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer body.Close()
		_, _ = io.Copy(io.Discard, body)
	}()
	return ended, nil
}

// FollowCA returns once every gateway has exported the stored CA.
func (c Client) FollowCA(ctx context.Context) error {
	paths, err := sockets(c.State)
	errs := make([]error, len(paths))
	var telling sync.WaitGroup
	for i, socket := range paths {
		telling.Go(func() {
			_, err := call[struct{}](ctx, callTimeout, socket, http.MethodPost, "/v1/ca/follow", nil)
			if err != nil && !errors.Is(err, errGone) && !errors.Is(err, io.EOF) {
				errs[i] = fmt.Errorf("the CA is changed, but the gateway at %s has not followed: %w", filepath.Base(socket), err)
			}
		})
	}
	telling.Wait()
	return errors.Join(err, errors.Join(errs...))
}

// askAll returns the answers by socket.
func askAll[T any](ctx context.Context, state, path string) (map[string]T, error) {
	paths, err := sockets(state)
	answers := map[string]T{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, socket := range paths {
		asking.Go(func() {
			answer, failure := call[T](ctx, askTimeout, socket, http.MethodGet, path, nil)
			mu.Lock()
			defer mu.Unlock()
			if failure == nil {
				answers[socket] = answer
			} else if !errors.Is(failure, errGone) && !errors.Is(failure, io.EOF) {
				err = errors.Join(err, fmt.Errorf("the gateway at %s does not answer, and may be suspended: %w", filepath.Base(socket), failure))
			}
		})
	}
	asking.Wait()
	return answers, err
}

func call[T any](ctx context.Context, timeout time.Duration, socket, method, path string, request []byte) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := send(ctx, socket, method, path, request)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	return answer, json.NewDecoder(body).Decode(&answer)
}

func send(ctx context.Context, socket, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://exeat"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, socket) }}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	message, _ := io.ReadAll(io.LimitReader(response.Body, maxRequestSize))
	return nil, errors.New(strings.TrimSpace(string(message)))
}
