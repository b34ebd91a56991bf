package ssh

import (
	"io"
	"net"
	"sync"

	"github.com/exeat/exeat/internal/share"
)

const (
	// backlogStep is the unit in which a backlog is reserved.
	backlogStep = 256 << 10
	// queueSize is the most that one of package ssh's queues holds: 16 packets, and one in its reader's hands.
	queueSize = 17 * (256 << 10)
	// connectionQueues are those for packets, for requests and for new channels. Each channel has one more.
	connectionQueues = 3
)

// A backlog is a socket that reserves memory for what package ssh has read from it and still holds.
//
// A channel's window bounds only the payload, and each packet is kept apart. A window full of one-byte packets takes
// a hundred megabytes. The bytes on the wire follow that cost, so they are what is counted: all that have arrived
// since a stream was last drained, less the payload that has been consumed.
//
// No window bounds requests. They wait in queues that cannot be seen from here, and that a client can fill by not
// reading its replies. So whatever a client has sent besides consumed payload counts too, up to the queues' size.
type backlog struct {
	net.Conn
	connection *connection
	hold       share.Hold
	// countsQueues is set for the client's socket.
	countsQueues bool

	mu sync.Mutex
	// unconsumed is all that was read from the socket, less the payload that streams have consumed.
	unconsumed int64
	reserved   int64
	streams    map[*stream]struct{}
}

// A stream reads the data or the stderr of a channel. Its backlog's mu guards its other fields.
type stream struct {
	from    io.Reader
	backlog *backlog
	// drainedAt is what unconsumed was when a read last left nothing behind.
	drainedAt int64
	// wasDrained says that the last read did, and isWaiting that another has begun since.
	wasDrained, isWaiting bool
}

func (c *connection) newBacklog(socket net.Conn) *backlog {
	return &backlog{Conn: socket, connection: c, streams: map[*stream]struct{}{}}
}

// Read ends the connection if the task's share has no room for the backlog.
func (b *backlog) Read(p []byte) (int, error) {
	n, err := b.Conn.Read(p)
	if err := b.add(int64(n)); err != nil {
		b.connection.cancel(err)
		return 0, err
	}
	return n, err
}

func (b *backlog) add(n int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unconsumed += n
	var held int64
	for s := range b.streams {
		if !s.isWaiting {
			held = max(held, b.unconsumed-s.drainedAt)
		}
	}
	if b.countsQueues {
		queues := connectionQueues + int64(b.connection.channels.Load())
		held = min(b.unconsumed, held+queues*queueSize)
	}
	size := (held + held/2) / backlogStep * backlogStep
	if size == b.reserved {
		return nil
	}
	b.reserved = size
	return b.connection.conn.Reserve(&b.hold, size)
}

// track counts what waits to be read from a channel, until the stream is closed.
func (b *backlog) track(from io.Reader) *stream {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &stream{from: from, backlog: b, drainedAt: b.unconsumed, wasDrained: true}
	b.streams[s] = struct{}{}
	return s
}

func (s *stream) Read(p []byte) (int, error) {
	b := s.backlog
	b.mu.Lock()
	s.isWaiting = s.wasDrained
	b.mu.Unlock()
	n, err := s.from.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unconsumed -= int64(n)
	// Package ssh also keeps data that follows an EOF, so a stream that has ended still counts.
	s.isWaiting = false
	s.wasDrained = n < len(p)
	if s.wasDrained {
		s.drainedAt = b.unconsumed
	}
	return n, err
}

func (s *stream) close() {
	s.backlog.mu.Lock()
	defer s.backlog.mu.Unlock()
	delete(s.backlog.streams, s)
}
