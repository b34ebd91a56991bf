//go:build !linux

package gateway

import (
	"errors"
	"net/netip"

	"github.com/exeat/exeat/internal/store"
	"github.com/exeat/exeat/internal/task"
)

var errNotLinux = errors.New("that needs Linux; here, run the gateway with Docker Compose, or in --mode proxy")

func enclose(o *ServeOptions) (network, error) {
	if o.Mode != ProxyMode {
		return nil, errNotLinux
	}
	return unconfined{}, nil
}

func (*server) openNamespace(*store.Sandbox) (settle func(*task.Task) error, err error) {
	return nil, errNotLinux
}

// CloseInterfaces needs Linux.
func CloseInterfaces([]string) error { return errNotLinux }

// RemoveFirewall needs Linux.
func RemoveFirewall() error { return errNotLinux }

// Fence needs Linux.
func Fence(netip.Addr) error { return errNotLinux }

// CheckFence needs Linux.
func CheckFence(netip.Addr) error { return errNotLinux }
