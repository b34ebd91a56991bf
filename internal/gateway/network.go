package gateway

import (
	"context"

	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/store"
	"github.com/exeat/exeat/internal/task"
)

// The modes of [Serve].
const (
	ProxyMode   = "proxy"
	SidecarMode = "sidecar"
	RouterMode  = "router"
)

// A network is what a mode does to keep sandboxes from going round the gateway. It closes
// first, so that nothing leaves while the gateway starts, and stays closed after its end.
type network interface {
	// open takes the sockets to which traffic is turned.
	open(*server) error
	// locate checks a sandbox's place for a task that is about to start, and completes it.
	locate(*store.Sandbox) error
	// settle has its traffic go to the task.
	settle(*task.Task, store.Sandbox) error
	// bury is for a task that ended while it was suspended.
	bury(store.Sandbox, error)
	// begin is called once the stored tasks are back.
	begin() error
	// serve returns when its context ends.
	serve(context.Context)
	// report adds to a status, and problems says why sandboxes may not be enclosed.
	report(*admin.Status)
	problems() []string
	close()
}

// unconfined is the network of proxy mode, in which something else encloses sandboxes.
type unconfined struct{}

func (unconfined) open(*server) error                     { return nil }
func (unconfined) settle(*task.Task, store.Sandbox) error { return nil }
func (unconfined) bury(store.Sandbox, error)              {}
func (unconfined) begin() error                           { return nil }
func (unconfined) serve(context.Context)                  {}
func (unconfined) report(*admin.Status)                   {}
func (unconfined) problems() []string                     { return nil }
func (unconfined) close()                                 {}

func (unconfined) locate(*store.Sandbox) error {
	return admin.Conflict("--interface and --source are for a gateway with --mode router")
}
