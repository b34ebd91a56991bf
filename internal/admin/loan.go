package admin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// This file ties a task to a parent in another process. The child holds one call
// open for as long as both last, and makes another for each charge.

func (c *call) lend() error {
	if _, err := Decode[nothing](c.w, c.r); err != nil {
		return err
	}
	t, err := c.task()
	if err != nil {
		return err
	}
	id, loan := rand.Text(), t.Budget().Lend()
	c.loans.Store(id, loan)
	defer c.loans.Delete(id)
	defer loan.Close()
	reply(c.w, http.StatusOK, lending{id, t.AsParent().Users})
	_ = http.NewResponseController(c.w).Flush()
	select {
	case <-t.Context().Done():
	case <-c.r.Context().Done():
	}
	return nil
}

func (c *call) draw(charge budget.Charge) (budget.Answer, error) {
	value, _ := c.loans.Load(c.r.PathValue("id"))
	loan, ok := value.(*budget.Loan)
	if !ok {
		return budget.Answer{}, Refuse(http.StatusNotFound, "there is no such loan")
	}
	if err := charge.Check(); err != nil {
		return budget.Answer{}, err
	}
	return loan.Draw(charge), nil
}

// Borrow makes the caller a child of a task until ctx ends. The context that it
// returns ends when that happens, the task ends or its gateway dies or stalls.
func (c Client) Borrow(ctx context.Context, id string) (task.Parent, context.Context, error) {
	path := "/v1/tasks/" + url.PathEscape(id)
	holder, detail, err := find[TaskDetail](ctx, c, path, noTask(id))
	if err != nil {
		return task.Parent{}, nil, err
	}
	holder.transport.DisableKeepAlives = false
	lasting, end := context.WithCancel(ctx)
	body, err := holder.send(lasting, http.MethodPost, path+"/loans", nil)
	if err != nil {
		end()
		return task.Parent{}, nil, err
	}
	var l lending
	if err := json.NewDecoder(body).Decode(&l); err != nil {
		end()
		return task.Parent{}, nil, err
	}
	go func() {
		defer end()
		defer holder.transport.CloseIdleConnections()
		defer body.Close()
		_, _ = io.Copy(io.Discard, body)
	}()
	return task.Parent{Budget: lender{lasting, end, holder, "/v1/loans/" + l.Loan}, Users: l.Users, Started: detail.Started}, lasting, nil
}

type lender struct {
	ctx     context.Context
	end     func()
	gateway endpoint
	path    string
}

// Draw implements [budget.Source].
func (l lender) Draw(charge budget.Charge) budget.Answer {
	answer, err := exchange[budget.Answer](l.ctx, askTimeout, l.gateway, http.MethodPost, l.path, encode(charge))
	if err != nil {
		// Nothing tells whether the charge was booked, and each further one would wait as long.
		l.end()
		return budget.Answer{Refusal: &rules.Refusal{Reason: rules.TaskEnded, Message: "its gateway does not answer"}}
	}
	return answer
}
