package formats

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/exeat/exeat/internal/state"
)

// The sample is the column sandbox of a stored task.
func TestStoredGrantsAreRead(t *testing.T) {
	var sandbox state.Sandbox
	data := must(os.ReadFile("../../testdata/formats/sandbox-with-grants.json"))
	if err := json.Unmarshal(data, &sandbox); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(sandbox.Grants, []state.Grant{{Rule: "GET docs.test/a/**", By: "ada", Time: dayAfter}}) {
		t.Errorf("%+v", sandbox.Grants)
	}
}
