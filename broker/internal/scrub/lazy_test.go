package scrub

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAnIndexIsKeptWhileUsedAndBuiltAgainAfterwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		builds := 0
		set := Set{index: whileUsed(func() *index { builds++; return newIndex(patternsOf([]string{"a-secret"})) })}
		for i, pause := range []time.Duration{0, idleTime - 1, idleTime - 1, idleTime - 1, 3 * idleTime} {
			if time.Sleep(pause); !set.Contains([]byte("it is a-secret")) || builds != 1+i/4 {
				t.Errorf("search %d came after %d builds", i, builds)
			}
		}
	})
}
