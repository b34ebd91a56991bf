// Package heap gives the garbage collector room while a gateway is busy. Its live heap
// is a few megabytes, so by default it would be collected every few hundred requests.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// room is how much may be allocated between two collections, if the live heap is less.
	room = 24 << 20
	// Collections less than busyGap apart get the room, and one after calmGap takes it back.
	busyGap = 100 * time.Millisecond
	calmGap = 10 * time.Second

	startTime    = 250 * time.Millisecond
	startPercent = 400
	usualPercent = 100
	// leastHeap is what the runtime takes a smaller heap for.
	leastHeap = 4 << 20
)

// Tune is for the start of a gateway, and lasts as long as the process. It keeps the collector
// out of the start's way, and then gives back the memory which that took. It does nothing if GOGC is set.
func Tune() {
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(startPercent)
	time.AfterFunc(startTime, func() {
		debug.SetGCPercent(usualPercent)
		debug.FreeOSMemory()
		collector{}.await()
	})
}

type collector struct {
	last    time.Time
	relaxed bool
	// reminder has a process that has fallen idle collect once more.
	reminder *time.Timer
}

// await has the next collection call collected. The object is too large to be packed with others.
func (c collector) await() { runtime.AddCleanup(new([32]byte), collector.collected, c) }

func (c collector) collected() {
	next := c.next()
	if debug.SetGCPercent(next.percent()); c.relaxed {
		c.reminder.Stop()
	}
	if next.relaxed {
		next.reminder = time.AfterFunc(calmGap, runtime.GC)
	} else if c.relaxed {
		debug.FreeOSMemory()
	}
	next.await()
}

func (c collector) next() collector {
	gap := time.Since(c.last)
	return collector{last: time.Now(), relaxed: gap < busyGap || c.relaxed && gap < calmGap}
}

func (c collector) percent() int {
	if !c.relaxed {
		return usualPercent
	}
	sizes := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(sizes)
	base := sizes[0].Value.Uint64() + sizes[1].Value.Uint64() + sizes[2].Value.Uint64()
	return max(usualPercent, int(usualPercent*room/max(base, leastHeap)))
}
