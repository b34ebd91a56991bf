package audit

import (
	"runtime"
	"time"
)

// A turn at the file takes five system calls, which is more than a request does. So
// past calmUses in a spell the log is busy: records go out in batches, and the latest
// look at the file stands for the rest of the spell.
const (
	spell    = 50 * time.Millisecond
	calmUses = 32
	// maxBatch keeps the records that wait within the spare room, if they are of the usual size.
	maxBatch = 100
)

// A batch holds the records that go out at the next turn.
type batch struct {
	records []Record
	timer   *time.Timer
	// outcome, if anyone waits for it, gets that of the turn.
	outcome *outcome

	spellBegan time.Time
	uses       int
	// sound says that the latest turn left the spare room.
	sound bool
}

type outcome struct {
	known bool
	err   error
}

// busy counts one use of the log.
func (b *batch) busy(now time.Time) bool {
	if now.Sub(b.spellBegan) >= spell {
		b.spellBegan, b.uses = now, 0
	}
	b.uses++
	return b.uses > calmUses
}

// add reports whether the record may wait for others.
func (b *batch) add(r *Record) (mayWait bool) {
	now := time.Now()
	b.records = append(b.records, *r)
	b.records[len(b.records)-1].stamp(now)
	return b.busy(now) && len(b.records) < maxBatch
}

// Note is [Log.Write] for a record of what is over, on which nothing waits. While the
// log is busy it is written with others, at most a spell later.
func (l *Log) Note(r *Record) {
	if r.Kind == Checkpoint {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch b := &l.batch; {
	case !b.add(r) || l.closed:
		_ = l.flush()
	case b.timer == nil:
		b.timer = time.AfterFunc(spell, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.hurry()
		})
	}
}

// hurry writes the records that wait, if any do. The log keeps a failure.
func (l *Log) hurry() {
	if len(l.batch.records) > 0 {
		_ = l.flush()
	}
}

// flush writes the batch, and fails unless the spare room is left.
func (l *Log) flush() error {
	return l.turn(func() error {
		err := l.out.spare()
		l.batch.sound = err == nil
		return err
	})
}

// flushWithOthers first lets the requests that are ready to run add their records.
func (l *Log) flushWithOthers() error {
	if l.batch.outcome == nil {
		l.batch.outcome = new(outcome)
	}
	ours := l.batch.outcome
	l.mu.Unlock()
	runtime.Gosched()
	if l.mu.Lock(); ours.known {
		return ours.err
	}
	return l.flush()
}

// writeBatch leaves in the batch what it could not write.
func (l *Log) writeBatch() error {
	b := &l.batch
	n, err := l.chain.append(l.out, b.records)
	rest := copy(b.records, b.records[n:])
	clear(b.records[rest:])
	if b.records = b.records[:rest]; err == nil && b.outcome != nil {
		return l.out.spare()
	}
	return err
}

// endTurn moves what is left of the batch to the backlog.
func (l *Log) endTurn(err error) {
	b := &l.batch
	for _, r := range b.records {
		if !l.backlog.hold(r) {
			l.lost++
		}
	}
	clear(b.records)
	b.records, b.sound = b.records[:0], b.sound && err == nil
	if b.outcome != nil {
		*b.outcome, b.outcome = outcome{true, err}, nil
	}
	if b.timer != nil {
		b.timer.Stop()
		b.timer = nil
	}
}
