package proxy

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestALookoutKeepsEveryDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		l := &lookout{Conn: near}
		read := func() error { _, err := l.Read(make([]byte, 1)); return err }
		want := func(what string, do func() error, after time.Duration, outcome error) {
			t.Helper()
			began := time.Now()
			if err := do(); !errors.Is(err, outcome) || time.Since(began) != after {
				t.Errorf("%s: %v after %s", what, err, time.Since(began))
			}
		}
		interrupt := func() { time.AfterFunc(time.Millisecond, func() { _ = l.SetReadDeadline(time.Unix(1, 0)) }) }

		_, _ = l.SetReadDeadline(time.Now().Add(time.Second)), l.SetReadDeadline(time.Now().Add(time.Minute))
		want("the latest one before a read", read, time.Minute, os.ErrDeadlineExceeded)
		_ = l.SetReadDeadline(time.Time{})
		interrupt()
		want("one during a read", read, time.Millisecond, os.ErrDeadlineExceeded)
		want("one before a doze", l.doze, 0, os.ErrDeadlineExceeded)
		_ = l.SetReadDeadline(time.Time{})
		interrupt()
		want("one during a doze", l.doze, time.Millisecond, os.ErrDeadlineExceeded)
		_ = l.SetReadDeadline(time.Time{})
		want("none during a doze", l.doze, dozeTime, nil)
		time.AfterFunc(time.Hour, func() { _, _ = far.Write([]byte{1}) })
		want("none during a read", read, time.Hour, nil)
	})
}
