package main

import (
	"strings"
	"testing"
)

func TestAnIDIsCompletedOnlyIfOneHasThePrefix(t *testing.T) {
	ids := []string{"job-1", "job-10", "5b598a4f"}
	for prefix, want := range map[string]string{"5b": "5b598a4f", "job-1": "job-1", "other": "other", "": ""} {
		if got, err := completeID(prefix, ids, strings.Clone); got != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", prefix, got, err, want)
		}
	}
	if _, err := completeID("job", ids, strings.Clone); err == nil || !strings.Contains(err.Error(), "job-1, job-10") {
		t.Errorf("an ambiguous prefix: %v", err)
	}
}
