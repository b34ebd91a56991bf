package sql_test

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules"
)

func parse(lists string) (*rules.File, error) {
	text := "version: 1\nservices: {db: {hosts: [db.example], protocol: postgres, " + lists + "}}"
	return rules.Parse("policy.yaml", []byte(text))
}

func bind(lists string) (*rules.Policy, error) {
	f, err := parse(lists)
	if err != nil {
		return nil, err
	}
	return f.Bind(rules.Options{})
}

func TestVerdicts(t *testing.T) {
	verbs := []rules.Verb{
		sql.Connect, sql.Session, sql.Writable, sql.Select, sql.Insert, sql.Delete, sql.DDL, sql.Call, sql.Other,
	}
	// Each letter is the verdict on one of those verbs: y allows, ? asks and - denies.
	for lists, want := range map[string]string{
		`allow: [sql app select]`:                                 "yy-y-----",
		`allow: [sql other any]`:                                  "---------",
		`allow: [sql APP any]`:                                    "---------",
		`allow: [sql a* ANY]`:                                     "yyyyyyyyy",
		`allow: [sql app select], ask: ["sql app insert,delete"]`: "yyyy??---",
		`allow: ["sql app select, call"]`:                         "yyyy---y-",
		`allow: [sql * any], ask: [sql app delete]`:               "yyyyy?y??",
		`allow: [sql * any], deny: [sql APP ddl]`:                 "yyyyyy---",
		`allow: [sql * any], deny: [sql app any]`:                 "---------",
		`ask: [sql app any]`:                                      "yyy??????",
	} {
		p, err := bind(lists)
		if err != nil {
			t.Fatal(err)
		}
		d, _ := rules.ParseDestination("db.example:5432", false)
		var got strings.Builder
		for _, verb := range verbs {
			v := p.Decide(rules.NewOperationRequest(rules.Postgres, d, "app", []rules.Operation{{Verb: verb}}))
			got.WriteString(map[rules.Action]string{rules.Allow: "y", rules.Ask: "?", rules.Deny: "-"}[v.Action])
		}
		if got.String() != want {
			t.Errorf("with %s the verdicts are %s, not %s", lists, &got, want)
		}
	}
}

func TestMistakesInRules(t *testing.T) {
	for rule, want := range map[string]string{
		"sql select":           "sql DATABASE VERBS",
		"sql app selcet":       `"select"`,
		"sql app select users": "lists only verbs",
		"sql app drop":         "the verb of DROP is ddl",
		"sql app *":            "write any",
		"sql /app select":      "name one database",
	} {
		if _, err := bind(`allow: ["` + rule + `"]`); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, and lacks %s", rule, err, want)
		}
	}
}

func TestALearnedRuleNamesOneDatabase(t *testing.T) {
	g, ok := sql.Protocol{}.Learn(sql.Insert, "users, any", "/app")
	if !ok || g.Rule+" "+g.Name != "sql app insert" || !g.Writes {
		t.Errorf("the grant is %+v, %v", g, ok)
	}
	for _, location := range []string{"/", "/*", "/app any", "/a/b", "/${db}", "/app..."} {
		if _, ok := (sql.Protocol{}).Learn(sql.Select, "", location); ok {
			t.Errorf("%s is learned", location)
		}
	}
}

func TestRulesWithNoEffectAreWarnedOf(t *testing.T) {
	for lists, want := range map[string]string{
		`allow: [sql app select, sql * any]`:                    "adds nothing",
		`allow: [sql app insert], ask: ["sql app insert,ddl"]`:  "never passes without approval",
		`allow: [sql app call], deny: [sql app ddl]`:            "sql app ddl",
		`allow: [sql app any], deny: [sql app ddl]`:             "",
		`allow: [sql app select], ask: ["sql app insert,call"]`: "",
	} {
		f, err := parse(lists)
		if err != nil {
			t.Fatal(err)
		}
		got := f.Review()
		if (len(got) == 0) != (want == "") || !strings.Contains(got.Error(), want) {
			t.Errorf("with %s the warnings are %v", lists, got)
		}
	}
}
