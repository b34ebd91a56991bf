package read

import (
	"testing"

	"github.com/exeat/exeat/internal/audit"
)

func TestAHostFilterTakesAWildcardInTheFirstLabel(t *testing.T) {
	filter := Filter{Hosts: []string{"*-API.example"}}
	for host, want := range map[string]bool{"eu-api.example": true, "a.eu-api.example": false, "api.example": false} {
		if got := filter.matchesHost(audit.Record{Host: host}); got != want {
			t.Errorf("%s: got %v", host, got)
		}
	}
}
