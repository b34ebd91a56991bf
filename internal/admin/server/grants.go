package server

import (
	"errors"
	"net/http"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/grant/grantinfo"
)

func (c *call) grant(request grantinfo.Request) (grantinfo.Granted, error) {
	t, err := c.task()
	if err != nil {
		return grantinfo.Granted{}, err
	}
	granted, err := t.Grant(request, c.callerName())
	if errors.Is(err, grantinfo.ErrNotSaved) {
		err = api.Refuse(http.StatusBadGateway, "%s", err)
	}
	return granted, err
}

func (c *call) listRefusals(api.Empty) (grantinfo.Queue, error) {
	t, err := c.task()
	if err != nil {
		return grantinfo.Queue{}, err
	}
	return t.Refusals(), nil
}

func (c *call) decline(api.Empty) (api.Empty, error) {
	t, err := c.task()
	if err != nil {
		return api.Empty{}, err
	}
	if err := t.Decline(c.r.PathValue("refusal"), c.callerName()); err != nil {
		return api.Empty{}, api.Refuse(http.StatusNotFound, "%s", err)
	}
	return api.Empty{}, nil
}
