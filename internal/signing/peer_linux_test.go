package signing

import (
	"errors"
	"io"
	"net"
	"testing"
)

func TestAClientInAnotherNamespaceIsDroppedUnnoticed(t *testing.T) {
	socket := listen(t)
	// No namespace has this cookie.
	l := must(OnlyFrom(socket, 1<<63))
	accepted := make(chan error, 1)
	go func() {
		_, err := l.Accept()
		accepted <- err
	}()
	conn := must(net.Dial("unix", l.Addr().String()))
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the client reads %v", err)
	}
	_ = l.Close()
	if err := <-accepted; !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept returned for the client, which counts against the sandbox's rate: %v", err)
	}
}
