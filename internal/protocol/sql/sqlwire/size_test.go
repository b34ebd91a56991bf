package sqlwire

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

// A nesting is a text whose tree gets deeper with each repeat of open and end.
type nesting struct{ start, open, middle, end string }

func (n nesting) text(repeats int) string {
	return n.start + strings.Repeat(n.open, repeats) + n.middle + strings.Repeat(n.end, repeats)
}

var nestings = []nesting{
	{"select ", "", "1", "+1"},
	{"select ", "+-", "a", ""},
	{"select ", "", "a", "||1"},
	{"select ", "", "a", "::t"},
	{"select ", "not ", "a", ""},
	{"select ", "", "a", " isnull"},
	{"select ", "", "1", "+t.or+t.and+t . /**/ when"},
	{"select ", "", "a", " between 1 and 2 isnull"},
	{"select ", "f(1,", "1", ")"},
	{"select ", "(select ", "1", ")"},
	{"select ", "(1 or 1 and ", "1", ")"},
	{"select array", "[", "1", "]"},
	{"select ", "case when 1. then 1. else ", "1.", " end"},
	{"select 1", "", "", ", 1 case union select 1."},
	{"select from t", "", "", " join t on 1 and 1"},
	{"", "with a as (", "select", ") select"},
	{"", "create function f() begin atomic select 1, 1; ", "", "end;"},
	{"select ", "", "a", " collate c"},
	{"select ", "", "a", " at local"},
	{"select ", "", "a", " is not normalized"},
	{"select ", "", "a", " not in (select)"},
	{"select ", "", "a", " in (1)"},
	{"select ", "", "a", " = any(select)"},
	{"select ", "", "a", " operator(+) 1"},
	{"select ", "a like not ", "a", " escape 1"},
	{"select ", "a similar to not ", "a", ""},
	{"select ", "(select order by 1 or 1 and ", "1", ")"},
	{"select ", "(select from f(a => 1 or 1 and ", "1", "))"},
	{"select ", "json_array(select 1 or 1 and ", "1", ")"},
	{"select ", "json_objectagg(1: 1) over (order by 1 or 1 and ", "1", ")"},
	{"select ", "(with a as (merge into t using u on 1 when matched then update set (a)=1 or 1 and ", "1", ") select)"},
	{"select '\\'", "", "", "+1"},
	{"select e'\\''", "", "", "+1"},
	{"select e'a''\\''", "", "", "+1"},
	{"select e''\n '\\''", "", "", "+1"},
	{"select date'\\'", "", "", "+1"},
	{"select \"'\"", "", "", "+1"},
	{"select a$b$", "", "", "+1"},
	{"select $a$ $b$ ' $a$", "", "", "+1"},
	{"select 1 -- '\r", "", "", "+1"},
	{"select 1 +/*/ ' /* */ ' */ 1", "", "", "+1"},
}

// typedDepth returns the number of nested nodes that have a type, or that are arms of a set operation.
func typedDepth(n *node) (depth int) {
	for _, child := range n.children {
		depth = max(depth, typedDepth(child))
	}
	if n.isTyped() || (n.key == "larg" && n.has("op")) {
		depth++
	}
	return depth
}

// FuzzCheckSize compares checkSize with the parser: the deepest text of a form that passes has a tree within bounds.
func FuzzCheckSize(f *testing.F) {
	for _, n := range nestings {
		if _, err := classify(f.Context(), n.text(3)); err != nil {
			f.Errorf("%s: %v", n.text(3), err)
		}
		f.Add(n.start, n.open, n.middle, n.end)
	}
	f.Fuzz(func(t *testing.T, start, open, middle, end string) {
		n := nesting{start, open, middle, end}
		repeats := 4 * maxDepth
		for repeats > 0 && checkSize(n.text(repeats)) != nil {
			repeats = repeats * 9 / 10
		}
		if repeats == 0 {
			return
		}
		tree, err := shared.parse(t.Context(), n.text(repeats))
		if reasonOf(err) == rules.InternalError {
			t.Fatal(err)
		}
		// A node that has a type takes at least 96 bytes of the stack.
		if err == nil && typedDepth(tree)*96 > 60<<10 {
			t.Errorf("%d repeats pass, with a depth of %d", repeats, typedDepth(tree))
		}
	})
}

func TestSizes(t *testing.T) {
	for name, c := range map[string]struct {
		text string
		want rules.Reason
	}{
		"every parameter":  {"insert into t values ($1)" + strings.Repeat(",($1)", 65534), ""},
		"a long OR":        {"select where a" + strings.Repeat(" or (t.a = 1 and t.b = 2)", 5000), ""},
		"a long CASE":      {"select case" + strings.Repeat(" when (t.a = 1) then 2", 5000) + " end", ""},
		"a long value":     {"select '" + strings.Repeat("(+", 1<<20) + "'", ""},
		"many values":      {"select 1" + strings.Repeat(",1", maxTokens), rules.LimitExceeded},
		"open brackets":    {strings.Repeat("(", 1<<20), rules.LimitExceeded},
		"a run of signs":   {"select 1" + strings.Repeat("|", 1<<20), rules.LimitExceeded},
		"a run of comment": {"select 1" + strings.Repeat("/*", 1<<20), rules.LimitExceeded},
		"a NUL":            {"select 1\x00; drop table t", rules.AmbiguousRequest},
	} {
		if err := checkSize(c.text); reasonOf(err) != c.want {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, text := range []string{strings.Repeat(" ", MaxText+1), strings.Repeat("end;", maxStatements+1)} {
		if _, err := new(Classifier).Classify(t.Context(), text); reasonOf(err) != rules.LimitExceeded {
			t.Errorf("a text of %d bytes gives %v", len(text), err)
		}
	}
}
