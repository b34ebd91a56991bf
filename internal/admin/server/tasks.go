package server

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/auth"
	"github.com/exeat/exeat/internal/task"
)

// task returns the task that the path names. A CI job cannot tell another's task from none.
func (c *call) task() (*task.Task, error) {
	id := c.r.PathValue("id")
	t := c.gateway.Task(id)
	if t == nil {
		return nil, api.NoTask(id)
	}
	if job := c.caller.Job; job != nil && t.Owner() != ownerOf(job) {
		return nil, api.NoTask(id)
	}
	return t, nil
}

func (c *call) listTasks(api.Empty) ([]task.Info, error) {
	infos := []task.Info{}
	for _, t := range c.gateway.Tasks() {
		infos = append(infos, t.Info())
	}
	api.SortTasks(infos)
	return infos, nil
}

func (c *call) showTask(api.Empty) (api.TaskDetail, error) {
	t, err := c.task()
	if err != nil {
		return api.TaskDetail{}, err
	}
	return api.TaskDetail{
		Info:        t.Info(),
		Usage:       t.Budget().Usage(),
		Marks:       t.Budget().Marks(),
		Connections: t.Session().Connections(),
		Leases:      t.Leases(),
		Approvals:   len(t.Approvals().List()),
		Grants:      t.Grants(),
		Refusals:    t.WaitingRefusals(),
	}, nil
}

func (c *call) showPolicy(api.Empty) (api.EffectivePolicy, error) {
	t, err := c.task()
	if err != nil {
		return api.EffectivePolicy{}, err
	}
	policy := t.Policy()
	return api.EffectivePolicy{Digest: policy.Digest(), Policy: policy.YAML()}, nil
}

func (c *call) endTask(api.Empty) (task.Info, error) {
	t, err := c.task()
	if err != nil {
		return task.Info{}, err
	}
	if err := c.gateway.EndTask(t, c.callerName()); err != nil {
		return task.Info{}, api.Refuse(http.StatusBadGateway, "the task has ended, but %s", err)
	}
	return t.Info(), nil
}

func (c *call) startTask(request api.StartRequest) (api.Started, error) {
	starter := Starter{Name: c.callerName(), Local: c.listener == socketListener}
	if err := api.CheckExport(request.Export); err != nil {
		return api.Started{}, err
	}
	if err := request.Check(); err != nil {
		return api.Started{}, err
	}
	if request.NetNS != "" && !starter.Local {
		const message = "netns is a path on the gateway's machine; run exeat task start there"
		return api.Started{}, api.Refuse(http.StatusForbidden, message)
	}
	if job := c.caller.Job; job != nil {
		if err := bindToJob(&request, job); err != nil {
			return api.Started{}, err
		}
		starter.Owner = ownerOf(job)
		starter.TokenID = job.TokenID
		starter.TokenExpires = job.Expires
	}
	return c.gateway.StartTask(request, starter)
}

// bindToJob gives a CI job's request the identity, the policy and the longest TTL that its token has.
func bindToJob(request *api.StartRequest, job *auth.Job) error {
	// Even the id is a parameter, which a policy may put into a Vault path.
	choosesIdentity := !reflect.ValueOf(request.Identity).IsZero()
	choosesLocation := request.Location != task.Location{}
	choosesPolicy := request.Policy != "" && request.Policy != job.Policy
	if choosesIdentity || choosesLocation || choosesPolicy {
		const message = "a CI job's policy and identity come from its token; give only ttl and export"
		return api.Refuse(http.StatusForbidden, message)
	}
	longest := api.Duration(job.TTL)
	request.Identity = identityOf(job)
	request.Policy = job.Policy
	request.TTL = min(cmp.Or(request.TTL, longest), longest)
	return nil
}

func identityOf(job *auth.Job) task.Identity {
	return task.Identity{Agent: job.Agent, User: job.User, Trace: job.Trace, Params: job.Params, Labels: job.Labels}
}

// ownerOf returns the owner of a CI job's tasks. It is the same for a later token of the same job, since
// the first may have expired by the time that the task is to end.
func ownerOf(job *auth.Job) string {
	identity, _ := json.Marshal(identityOf(job)) // Strings always encode.
	return fmt.Sprintf("%s %q %x", job.Name, job.Subject, sha256.Sum256(identity))
}
