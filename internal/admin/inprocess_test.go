package admin

import (
	"net/http"
	"testing"
)

func TestAPanicInProcessFailsOnlyItsCall(t *testing.T) {
	c := InProcess(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("a bug") }))
	if _, err := c.Tasks(t.Context()); err == nil {
		t.Error("the call did not fail")
	}
}
