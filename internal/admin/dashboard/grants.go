package dashboard

import (
	"context"

	"github.com/exeat/exeat/client"
)

// An answer is to one of a task's refusals. It has the Rule that the person was shown, or the Refusal to decline.
type answer struct {
	Task    string `json:"task"`
	Rule    string `json:"rule"`
	Refusal string `json:"refusal"`
}

func (c *call) refusals(ctx context.Context, t taskID) (client.RefusalQueue, error) {
	return c.api.Refusals(ctx, t.ID)
}

func (c *call) grant(ctx context.Context, a answer) (client.Granted, error) {
	return c.api.Grant(context.WithoutCancel(ctx), a.Task, client.GrantRequest{Rule: a.Rule})
}

func (c *call) decline(ctx context.Context, a answer) (empty, error) {
	return empty{}, c.api.Decline(ctx, a.Task, a.Refusal)
}
