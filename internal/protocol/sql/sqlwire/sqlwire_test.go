package sqlwire

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules"
)

type example struct{ text, want string }

func examples(t testing.TB) (all []example) {
	t.Helper()
	data, err := os.ReadFile("testdata/statements.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		text, want, isExample := strings.Cut(strings.TrimSpace(line), " => ")
		if isExample && !strings.HasPrefix(line, "#") {
			all = append(all, example{text, want})
		}
	}
	return all
}

// outcome returns the operations of a text in a session, or the reason for which it is refused.
func outcome(t testing.TB, s *Session, text, name string) string {
	t.Helper()
	b, err := new(Classifier).Classify(t.Context(), text)
	var operations []rules.Operation
	if err == nil {
		operations, _, err = s.Resolve(b, name)
	}
	if refusal, ok := errors.AsType[*rules.Refusal](err); ok {
		if strings.Contains(text, "'value") && strings.Contains(refusal.Message, "'value") {
			t.Errorf("the refusal quotes the text: %s", refusal.Message)
		}
		return string(refusal.Reason)
	} else if err != nil {
		t.Fatal(err)
	}
	var shown []string
	for _, o := range operations {
		shown = append(shown, strings.TrimPrefix(o.String(), "sql "))
	}
	return strings.Join(shown, "; ")
}

func TestStatements(t *testing.T) {
	for _, e := range examples(t) {
		if got := outcome(t, new(Session), e.text, ""); got != e.want {
			t.Errorf("%s\n got: %s\nwant: %s", e.text, got, e.want)
		}
	}
}

func TestAPreparedNameKeepsEveryMeaning(t *testing.T) {
	s := new(Session)
	s.NoteParse("parsed")
	long := strings.Repeat("n", maxName)
	for _, step := range []struct{ text, name, want string }{
		{"prepare p as delete from t", "", "session"},
		// The server refuses this one, and keeps the first.
		{"prepare p as select 1", "", "session"},
		{"execute p", "", "delete t; select"},
		{"select 1", "p", "select; delete t; select"},
		{"prepare parsed as select 1; execute parsed", "", "other EXECUTE; select"},
		{"prepare " + long + "a as delete from t", "", "session"},
		{"select 1", long + "b", "select; delete t"},
	} {
		if got := outcome(t, s, step.text, step.name); got != step.want {
			t.Errorf("%s gives %s, not %s", step.text, got, step.want)
		}
	}
}

func TestApproversSeeWhatWasPrepared(t *testing.T) {
	b, err := new(Classifier).Classify(t.Context(), "select 1; prepare p as delete from t where a = $1; execute p(1)")
	if err != nil {
		t.Fatal(err)
	}
	_, prepared, err := new(Session).Resolve(b, "")
	if err != nil || len(prepared) != 1 || prepared[0] != "prepare p as delete from t where a = $1" {
		t.Errorf("approvers see %q, %v", prepared, err)
	}
}

func TestASessionIsBounded(t *testing.T) {
	s := new(Session)
	for i := range 2 * maxParsed {
		s.NoteParse(fmt.Sprint(i))
	}
	if got := outcome(t, s, "prepare p as select 1; execute p", ""); got != "other EXECUTE; select" {
		t.Errorf("with %d names noted, EXECUTE gives %s", len(s.parsed), got)
	}
	huge := "prepare q as delete from t where a = '" + strings.Repeat("x", maxPreparedBytes) + "'"
	if got := outcome(t, s, huge, ""); got != string(rules.LimitExceeded) {
		t.Errorf("a huge PREPARE gives %s", got)
	}
}

func TestKeepReadOnly(t *testing.T) {
	for text, want := range map[string]string{
		"BEGIN READ WRITE": "BEGIN READ ONLY",
		"BEGIN ISOLATION LEVEL REPEATABLE READ READ WRITE": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
		"BEGIN ; SELECT 1 -- READ WRITE":                   "BEGIN ; SELECT 1 -- READ WRITE",
	} {
		if got := KeepReadOnly(text); got != want {
			t.Errorf("%s becomes %s", text, got)
		}
	}
}

// FuzzClassify checks that no text harms the parser, and that none hides a statement which follows it.
func FuzzClassify(f *testing.F) {
	for _, e := range examples(f) {
		f.Add(e.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := classify(t.Context(), text)
		if refusal, ok := errors.AsType[*rules.Refusal](err); ok && refusal.Reason == rules.InternalError {
			t.Fatal(err)
		}
		if err != nil {
			return
		}
		longer, err := classify(t.Context(), text+"\n;delete from witness")
		if err != nil {
			return // It has passed a limit.
		}
		last := longer.operations[len(longer.operations)-1]
		if longer.Statements != b.Statements+1 || last != (rules.Operation{Verb: sql.Delete, Name: "witness"}) {
			t.Errorf("the operations are %v", longer.operations)
		}
	})
}
