package broker

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/exeat/exeat/internal/source"
)

func TestThePauseAfterFailuresDoublesUntilASuccess(t *testing.T) {
	c := &leaseCache{source: source.Source{MaxRetryPause: 5 * time.Second}}
	failure := errors.New("failed")
	var got []int
	for _, err := range []error{failure, failure, failure, failure, nil, failure} {
		c.finishFetch(new(fetchCall), nil, err)
		got = append(got, int(c.retryPause().Seconds()))
	}
	if want := []int{1, 2, 4, 5, 1, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
