package vaultprovider

import (
	"context"
	"errors"
	"fmt"

	"github.com/exeat/exeat/internal/source"
)

// OpenWriter implements [source.VaultProvider].
func (p Provider) OpenWriter(host source.Host) (source.VaultWriter, error) {
	s, err := p.session(host)
	if err != nil {
		return nil, err
	}
	return writer{s}, nil
}

// session returns the task's session, and begins it if there is none.
func (p Provider) session(host source.Host) (*session, error) {
	shared, err := host.Session(func() (source.Session, error) {
		server, err := p.Gateway.open()
		if err != nil {
			return nil, err
		}
		return p.Gateway.newSession(server, p.Task, p.User, host.Tracker())
	})
	if err != nil {
		return nil, err
	}
	s, ok := shared.(*session)
	if !ok {
		return nil, fmt.Errorf("the task's Vault session is a %T", shared)
	}
	return s, nil
}

// A writer implements [source.VaultWriter].
type writer struct{ session *session }

func (w writer) Task() string { return w.session.task }

func (w writer) Write(ctx context.Context, path string, body any) (source.Object, error) {
	data, err := w.writeOnce(ctx, path, body)
	// A dead token has done nothing, so this is the one failure to try again.
	if errors.Is(err, errDeadToken) {
		return w.writeOnce(ctx, path, body)
	}
	return data, err
}

func (w writer) writeOnce(ctx context.Context, path string, body any) (source.Object, error) {
	token, err := w.session.token(ctx)
	if err != nil {
		return nil, err
	}
	r, err := w.session.server.client.call(ctx, token.token, path, body)
	if errors.Is(err, errDeadToken) {
		token.markGone()
	}
	if errors.Is(err, errRejected) {
		return nil, source.ErrVaultRejected
	}
	return r.Data, err
}
