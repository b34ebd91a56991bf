package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/transport"
	"github.com/exeat/exeat/internal/grant/grantinfo"
)

// A GrantRequest has the Rule to add to a task, written as for --allow, and says whether to Save it too.
type GrantRequest = grantinfo.Request

// A Grant is a Rule that was added to a running task, and says By whom.
type Grant = grantinfo.Grant

// Granted is a new [Grant], with Notices for whoever gave it.
type Granted = grantinfo.Granted

// A RefusalQueue lists the Refusals of a task that a grant would lift.
type RefusalQueue = grantinfo.Queue

// A Refusal has a refused Request, and the Choices that would allow it. It holds text that the sandbox chose.
type Refusal = grantinfo.Refusal

// A GrantChoice is a Rule that would lift a [Refusal].
type GrantChoice = grantinfo.Choice

// ErrUnknownRefusal says that no gateway of the state directory has a waiting refusal with the given id.
// A Server says so with a [*Problem] of status 404.
var ErrUnknownRefusal = grantinfo.ErrUnknown

// Grant adds a rule to a running task until that ends.
func (c Client) Grant(ctx context.Context, taskID string, request GrantRequest) (Granted, error) {
	post := transport.Post(taskPath(taskID)+"/grants", request)
	if c.Server != nil {
		return callServer[Granted](ctx, c, post)
	}
	// Two gateways of a fleet may share a state directory, and only one of them must get the call.
	found, err := transport.Find[api.Empty](ctx, c.target(), taskPath(taskID), api.NoTask(taskID))
	if err != nil {
		return Granted{}, err
	}
	return transport.Call[Granted](ctx, found.From, post)
}

// Refusals lists the refusals of a running task that a grant would lift. Each gateway of a fleet has only those
// that it has made.
func (c Client) Refusals(ctx context.Context, taskID string) (RefusalQueue, error) {
	queues, err := callAll[RefusalQueue](ctx, c, transport.Get(taskPath(taskID)+"/refusals"))
	if len(queues) == 0 && c.Server == nil {
		err = errors.Join(api.NoTask(taskID), err)
	}
	if len(queues) == 0 {
		return RefusalQueue{}, err
	}
	all := queues[0]
	for _, other := range queues[1:] {
		all.Refusals = append(all.Refusals, other.Refusals...)
		all.Dropped += other.Dropped
	}
	return all, nil
}

// Decline takes a refusal off a task's list, and keeps the same request from coming back.
func (c Client) Decline(ctx context.Context, taskID, refusalID string) error {
	path := taskPath(taskID) + "/refusals/" + url.PathEscape(refusalID)
	request := transport.Request{Method: http.MethodDelete, Path: path, Timeout: transport.CommandTimeout}
	declined, err := callAll[api.Empty](ctx, c, request)
	switch {
	case len(declined) > 0:
		return nil
	case err == nil:
		return ErrUnknownRefusal
	}
	return err
}
