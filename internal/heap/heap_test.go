package heap

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func percent() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func TestCollectionsInQuickSuccessionGetRoomAndACalmTakesItBack(t *testing.T) {
	collector{}.await()
	for deadline := time.Now().Add(20 * time.Second); percent() <= usualPercent; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the collector got no room")
		}
	}
	if c := (collector{last: time.Now().Add(-calmGap), relaxed: true}).next(); c.relaxed || c.percent() != usualPercent {
		t.Errorf("after a calm: %+v", c)
	}
}
