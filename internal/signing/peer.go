package signing

import (
	"errors"
	"net"
)

// errNoCookie is for a system that cannot tell which network namespace a socket is in.
var errNoCookie = errors.New("signing for a sandbox in a network namespace needs Linux 5.14 or later")

// OnlyFrom returns a listener that drops each client outside one network namespace, which is given by its cookie.
// Such a sandbox may run as any user, so the socket's mode cannot keep the machine's other users out.
// After an error l is closed.
func OnlyFrom(l *net.UnixListener, cookie uint64) (net.Listener, error) {
	if cookie == 0 {
		return nil, errors.Join(errNoCookie, l.Close())
	}
	return namespaceListener{UnixListener: l, cookie: cookie}, nil
}

// OnlyFromHere is [OnlyFrom] for the listener's own network namespace.
func OnlyFromHere(l *net.UnixListener) (net.Listener, error) { return OnlyFrom(l, namespaceCookie(l)) }

type namespaceListener struct {
	*net.UnixListener
	cookie uint64
}

// Accept relies on the kernel making the accepted end of a Unix socket in the client's namespace. It does not return
// for other clients, so that they cannot use up the sandbox's rate.
func (l namespaceListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if namespaceCookie(conn) == l.cookie {
			return conn, nil
		}
		_ = conn.Close() // Nothing was written.
	}
}
