package postgres

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
)

// cancelTimeout bounds the delivery of a cancel request. The end of a task waits for that.
const cancelTimeout = 2 * time.Second

// cancelKeys finds one task's sessions by the keys that their clients were given. The server's own keys never
// reach a sandbox.
type cancelKeys struct{ sessions sync.Map }

// add gives a session a key. It has the server's process ID, which clients compare with that of a notification.
func (k *cancelKeys) add(s *session) (_ *pgproto3.BackendKeyData, remove func()) {
	key := &pgproto3.BackendKeyData{ProcessID: s.server.key.ProcessID, SecretKey: make([]byte, 32)}
	if s.version == pgproto3.ProtocolVersion30 {
		key.SecretKey = key.SecretKey[:4]
	}
	_, _ = rand.Read(key.SecretKey)
	id := string(binary.BigEndian.AppendUint32(nil, key.ProcessID)) + string(key.SecretKey)
	k.sessions.Store(id, s)
	return key, func() { k.sessions.CompareAndDelete(id, s) }
}

// cancel serves the body of a CancelRequest. As in PostgreSQL, a wrong key gets no answer either.
func (k *cancelKeys) cancel(body []byte) {
	value, _ := k.sessions.Load(string(body))
	if s, isKnown := value.(*session); isKnown {
		s.stopAdmission()
		s.cancelAtServer()
	}
}

// stopAdmission ends the wait of a statement that is being admitted, if there is one.
func (s *session) stopAdmission() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.admitting != nil {
		s.admitting(errCanceled)
	}
}

// cancelAtServer has the server cancel what it is working on, if anything.
func (s *session) cancelAtServer() {
	s.cancelMu.Lock()
	defer s.cancelMu.Unlock()
	if s.front() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), cancelTimeout)
	defer cancel()
	socket, err := s.conn.DialAgain(ctx)
	if err != nil {
		return
	}
	defer socket.Close()
	deadline, _ := ctx.Deadline()
	_ = socket.SetDeadline(deadline)
	secure, err := startTLS(ctx, s.conn, socket)
	if err != nil {
		return
	}
	request, _ := s.server.key.Encode(nil)
	_, _ = secure.Write(request)
	// The server closes the connection once it has sent the signal, which then cannot hit a later statement.
	_, _ = io.CopyN(io.Discard, secure, 1)
}
