package audit

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

const (
	// tendEvery is how soon an idle log notices a rename, or room for its backlog.
	tendEvery = time.Second
	// signAfter is how long a record waits for a checkpoint.
	signAfter = 5 * time.Second
)

// A Log appends records to a file or a stream, in whole lines. A crash loses nothing
// that was reported as written.
type Log struct {
	config  Config
	home    string // the real path at which the log goes on after a rename; empty if it must not
	stop    chan struct{}
	tending sync.WaitGroup
	own     *Lane

	mu      sync.Mutex
	out     output
	chain   chain
	batch   batch
	backlog backlog
	// arrived says that the chain comes from another file, and this one does not say so yet.
	arrived  bool
	arrival  string
	stranded bool // in a file that should have been left
	// lost records were neither written nor kept. Checkpoints have owned up to admitted of them.
	lost, admitted uint64
	closed         bool
}

func (r *Record) stamp(now time.Time) {
	if r.makePrintable(); r.ID == "" {
		r.ID = NewID()
	}
	r.Time = now.UTC()
}

func stamped(r Record) Record {
	r.stamp(time.Now())
	return r
}

// Write is [Lane.Write] in the lane of the gateway itself.
func (l *Log) Write(r Record) error { return l.own.Write(r) }

// Check is [Lane.Check] in the lane of the gateway itself.
func (l *Log) Check() error { return l.own.Check() }

// Pause keeps records waiting while during runs. A process must stop itself only
// in there: stopped with the file's lock, it would close every gateway that shares the file.
func (l *Log) Pause(during func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hurry()
	during()
}

// turn calls do with the output to itself, and with all that was owed written.
func (l *Log) turn(do func() error) (err error) {
	defer func() { l.endTurn(err) }()
	if l.closed {
		return os.ErrClosed
	}
	if f, ok := l.out.(*file); ok {
		f, err := l.enter(f)
		if err != nil {
			return err
		}
		defer f.unlock()
		if f.deleted() {
			return errors.New("the file was deleted")
		}
	}
	if l.arrived {
		if err := l.checkpoint(Continue, l.arrival); err != nil {
			return err
		}
		l.arrived = false
	}
	if err := l.backlog.drain(l.append); err != nil {
		return err
	}
	if err := l.writeBatch(); err != nil {
		return err
	}
	return do()
}

func (l *Log) append(r Record) error {
	_, err := l.chain.append(l.out, []Record{r})
	return err
}

func (l *Log) checkpoint(operation, message string) error {
	err := l.append(stamped(Record{Kind: Checkpoint, Operation: operation, Message: message, Count: l.lost - l.admitted}))
	if err == nil {
		l.admitted = l.lost
	}
	return err
}

// tend does what must not wait for the next record.
func (l *Log) tend() {
	ticker := time.NewTicker(tendEvery)
	defer ticker.Stop()
	for {
		select {
		case <-l.stop:
			return
		case <-ticker.C:
		}
		l.mu.Lock()
		_ = l.turn(func() error {
			if since := l.chain.unsigned; l.lost > l.admitted || !since.IsZero() && time.Since(since) >= signAfter {
				return l.checkpoint(Periodic, "")
			}
			return nil
		})
		l.mu.Unlock()
	}
}

// Close signs the chain and closes the file. It reports if any record was lost.
func (l *Log) Close() error {
	defer l.tending.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return os.ErrClosed
	}
	l.hurry()
	err := l.turn(func() error {
		if l.chain.seq == 0 && l.lost == 0 {
			return nil
		}
		return l.checkpoint(Closing, "")
	})
	l.closed = true
	close(l.stop)
	if lost := l.lost + uint64(len(l.backlog.records)); lost > 0 {
		err = errors.Join(fmt.Errorf("%d records could not be written to %s", lost, l.config.Path), err)
	} else if err != nil {
		err = fmt.Errorf("the last checkpoint could not be written to %s: %w", l.config.Path, err)
	}
	return errors.Join(err, l.out.Close())
}
