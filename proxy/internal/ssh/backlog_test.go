package ssh

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/proxy/internal/intercept"
)

// A reservingConn notes the size of the last reservation.
type reservingConn struct {
	intercept.Conn
	size int64
}

func (c *reservingConn) Reserve(_ *share.Hold, size int64) error {
	c.size = size
	return nil
}

func TestABacklogReservesForPacketsUntilTheyAreRead(t *testing.T) {
	const packets, packetSize = 100_000, 36
	conn := new(reservingConn)
	b := (&connection{conn: conn}).newBacklog(nil)
	s := b.track(strings.NewReader(strings.Repeat("x", packets)))
	receive := func(n int64) int64 {
		if err := b.add(n); err != nil {
			t.Fatal(err)
		}
		return conn.size
	}
	if size := receive(packets * packetSize); size < packets*packetSize {
		t.Errorf("%d bytes are reserved for %d packets of one byte", size, packets)
	}
	buffer := make([]byte, copySize)
	must(s.Read(buffer))
	if size := receive(0); size < (packets-copySize)*packetSize {
		t.Errorf("%d bytes are reserved for the rest", size)
	}
	must(s.Read(buffer))
	if size := receive(0); size != 0 {
		t.Errorf("%d bytes are reserved for a stream that is drained", size)
	}
}

func TestABacklogReservesForRequestsUpToTheSizeOfTheirQueues(t *testing.T) {
	conn := new(reservingConn)
	b := (&connection{conn: conn}).newBacklog(nil)
	b.countsQueues = true
	if err := b.add(queueSize); err != nil || conn.size < queueSize {
		t.Errorf("%d bytes are reserved for a full queue: %v", conn.size, err)
	}
	if err := b.add(1 << 30); err != nil || conn.size > 2*connectionQueues*queueSize {
		t.Errorf("%d bytes are reserved for a connection that has lasted long: %v", conn.size, err)
	}
}
