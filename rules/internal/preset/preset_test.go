package preset

import (
	"strings"
	"testing"
)

func TestFindTakesAnyVersionAndByDefaultTheLatest(t *testing.T) {
	for word, want := range map[string]string{"openai": "openai@2", "openai@1": "openai@1", "OpenAI@2": "openai@2"} {
		if got, err := Find(word); err != nil || got.String() != want {
			t.Errorf("%s: got %s and %v, want %s", word, got, err, want)
		}
	}
	if _, err := Find("openai@3"); err == nil || !strings.Contains(err.Error(), "up to version 2") {
		t.Errorf("a later version gives %v", err)
	}
}
