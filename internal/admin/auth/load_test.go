package auth

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func load(t *testing.T, text string) (*File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "access.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func mustLoad(t *testing.T, text string) *File {
	t.Helper()
	f, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// refused also checks that the error holds no part of the token.
func refused(t *testing.T, f *File, token, want string) error {
	t.Helper()
	caller, err := f.Authenticate(t.Context(), token)
	if err == nil || caller != (Caller{}) || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %+v, %v; want an error with %q", caller, err, want)
	}
	for part := range strings.SplitSeq(token, ".") {
		if len(part) > 8 && strings.Contains(err.Error(), part) {
			t.Errorf("the error quotes the token: %v", err)
		}
	}
	return err
}

func TestBearerTokensNameTheirHolders(t *testing.T) {
	alice, aliceDigest := NewToken()
	bob, bobDigest := NewToken()
	robot, robotDigest := NewToken()
	f := mustLoad(t, "\ufeffversion: 1\r\npeople:\r\n"+
		"  bob: {role: viewer, token: "+strings.ToUpper(bobDigest)+"}\n  alice: {role: approver, token: "+aliceDigest+
		"}\norchestrators:\n  scheduler: {role: admin, token: "+robotDigest+"}\njobs:\n")
	for token, want := range map[string]Caller{
		alice: {Name: "alice", Role: Approver, Person: true},
		bob:   {Name: "bob", Role: Viewer, Person: true},
		robot: {Name: "scheduler", Role: Admin},
	} {
		t.Run(token, func(t *testing.T) {
			if got, err := f.Authenticate(t.Context(), token); got != want || err != nil {
				t.Errorf("got %+v, %v; want %+v", got, err, want)
			}
		})
	}
	for role, want := range map[Role][]string{Viewer: {"alice", "bob"}, Approver: {"alice"}, Admin: nil} {
		if got := f.People(role); !slices.Equal(got, want) {
			t.Errorf("People(%s) = %q, want %q", role, got, want)
		}
	}
	for token, want := range map[string]string{
		"":                              "no token",
		alice + "x":                     "not in the access file",
		aliceDigest:                     "not in the access file",
		"a.b.c":                         "well-formed JWT",
		strings.Repeat("x", maxToken+1): "longer than",
	} {
		_ = refused(t, f, token, want)
	}
}

func TestNoFileKnowsNobody(t *testing.T) {
	var f *File
	token, _ := NewToken()
	_ = refused(t, f, token, "--access")
	if f.People(None) != nil || f.Policies() != nil {
		t.Error("a nil file lists something")
	}
	if _, err := Load(filepath.Join(t.TempDir(), "absent")); err == nil || !strings.Contains(err.Error(), "--access") {
		t.Errorf("a missing file gives %v", err)
	}
}

func TestEachFaultHasItsPlaceAndQuotesNoToken(t *testing.T) {
	token, digest := NewToken()
	_, other := NewToken()
	fill := strings.NewReplacer(
		"TOKEN", token,
		"UPPER", strings.ToUpper(digest),
		"ONE", "{role: admin, token: "+digest+"}",
		"TWO", "{role: admin, token: "+other+"}",
		"DIGEST", digest,
	)
	const people, job = "version: 1\npeople:\n", "version: 1\njobs:\n j:\n  audience: a\n  claims: {sub: s}\n"
	const whole = job + "  issuer: https://ci.test\n  policy: p\n"
	for _, c := range []struct{ text, want string }{
		{"", "1:1: the file holds no YAML"},
		{"TOKEN", "1:1: the access file must be a mapping"},
		{"people:", `1:1: the access file has no "version"`},
		{"version: TOKEN", "1:10: this Exeat does not read"},
		{"version: 1\npeeple:", `2:1: unknown key in the access file; did you mean "people"?`},
		{"version: 1\nversion: 1", "2:1: duplicate key in the access file, first on line 1"},
		{"version: 1\n---\nTOKEN", "2:1: a second YAML document"},
		{"version: 1 #\u2028people:", "1:13: a control character"},
		{"version: *TOKEN", "1:10: not valid YAML"},
		{"version: !TOKEN 1", "1:10: YAML aliases and tags"},
		{"#" + strings.Repeat("x", maxFileSize), " the access file is larger"},
		{people + " a: &x ONE\n b: *x", "4:5: YAML aliases"},
		{people + " a: TOKEN", "3:5: this entry must be a mapping"},
		{people + " a: {role: admin}", `3:5: this entry has no "token"`},
		{people + " a: {role: admin, TOKEN}", "3:19: unknown key in this entry; expected one of role, token"},
		{people + " a: {token:TOKEN}", "3:6: unknown key in this entry; put a space"},
		{people + " a: {role: admin, token: }", "token is empty"},
		{people + " a: {role: [], token: DIGEST}", "3:12: role must be text"},
		{people + " a: {role: admin, token: TOKEN}", "3:26: token must be a digest"},
		{people + " a: {role: TOKEN, token: DIGEST}", "3:12: unknown role"},
		{people + " a: {role: none, token: DIGEST}", "3:12: unknown role"},
		{people + " TOKEN: ONE", "3:2: this name looks like a token"},
		{people + " " + strings.Repeat("n", 129) + ": ONE", "3:2: this name is longer"},
		{people + ` "a\e[2J": ONE`, "3:2: a key in people has an invisible character"},
		{people + " a\u200b: ONE", "3:2: a key in people has an invisible character"},
		{people + ` "a ": ONE`, "3:2: a key in people has an invisible character"},
		{people + " a: ONE\n a: TWO", "4:2: duplicate key in people"},
		{people + " a: ONE\n \uff41: TWO", "4:2: this name is also on line 3"},
		{people + " a: ONE\norchestrators:\n A: TWO", "5:2: this name is also on line 3"},
		{people + " a: ONE\n b: {role: admin, token: UPPER}", "4:26: this token is also on line 3"},
		{people + " a: ONE\norchestrators:\n b: ONE", "5:26: this token is also on line 3"},
		{whole + "people:\n J: ONE", "3:2: this name is also on line 9"},
		{job + "  policy: p", `4:3: this job has no "issuer"`},
		{job + "  policy: p\n  issuer: http://ci.test", "7:11: issuer must be an https URL"},
		{job + "  policy: p\n  issuer: https://u:TOKEN@ci.test", "7:11: issuer must be an https URL"},
		{job + "  policy: p\n  issuer: https://ci.test?TOKEN", "7:11: issuer must be an https URL"},
		{job + "  policy: ../p\n  issuer: https://ci.test", "6:11: policy must be a name"},
		{whole + "  ttl: 0s", "8:8: ttl must be"},
		{whole + "  ttl: TOKEN", "8:8: ttl must be"},
		{whole + "  params: {user: actor}", "8:12: this cannot be a parameter's name"},
		{whole + "  labels: {a: [b]}", "8:15: a label's claim must be text"},
		{strings.Replace(whole, "{sub: s}", "{sub: []}", 1), "5:17: the list is empty"},
		{strings.Replace(whole, "  claims: {sub: s}\n", "", 1), `4:3: this job has no "claims"`},
	} {
		t.Run(c.want, func(t *testing.T) {
			f, err := load(t, fill.Replace(c.text))
			if f != nil || err == nil {
				t.Fatalf("%.90q loads", c.text)
			}
			got := err.Error()
			if !strings.Contains(got, "access.yaml:") || !strings.Contains(got, c.want) || strings.Contains(got, "\n") {
				t.Errorf("%.90q gives %s", c.text, got)
			}
			if strings.Contains(strings.ToUpper(got), token[6:16]) {
				t.Errorf("the error quotes the token: %s", got)
			}
		})
	}
}

func TestAJobMustNameItsOwner(t *testing.T) {
	for conditions, valid := range map[string]bool{
		`{repository_owner_id: 123, ref: "*"}`:      true,
		`{repository: [acme/*, other/tool]}`:        true,
		`{project_path: acme/infra/*}`:              true,
		`{sub: ["repo:acme@123/*", "repo:acme/*"]}`: true,
		`{sub: "repo:acme@*"}`:                      false,
		`{sub: "repo:acme/*"}`:                      true,
		`{sub: "system:serviceaccount:ci:*"}`:       true,
		``:                                          false,
		`{}`:                                        false,
		`{aud: exeat, iss: "https://ci.test"}`:      false,
		`{ref: refs/heads/main, actor: alice}`:      false,
		`{job_workflow_ref: acme/a/b.yml@v1}`:       false,
		`{sub: "*"}`:                                false,
		`{sub: "repo:*:ref:refs/heads/main"}`:       false,
		`{sub: "repo:acme*"}`:                       false,
		`{repository: "*/tool"}`:                    false,
		`{repository: [acme/tool, "*"]}`:            false,
		`{repository_owner: acme*}`:                 false,
		`{repository_owner_id: 1*}`:                 false,
	} {
		t.Run(conditions, func(t *testing.T) {
			_, err := load(t, "version: 1\njobs:\n j:\n  issuer: https://ci.test\n  audience: a\n  policy: p\n"+
				"  claims: "+conditions)
			if valid != (err == nil) || (err != nil && !strings.Contains(err.Error(), "whose job it is")) {
				t.Errorf("claims %s give %v", conditions, err)
			}
		})
	}
}

func TestPatternsMatchAsRegularExpressionsWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`[ab/*]{0,6}`).Draw(t, "pattern")
		value := rapid.StringMatching(`[ab/]{0,6}`).Draw(t, "value")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(value)
		if matches(pattern, value) != want {
			t.Fatalf("want %v", want)
		}
	})
}

func TestTheManualsExamplesLoad(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/guides/access.md")
	blocks := regexp.MustCompile("(?s)```yaml\n(# access.yaml\n.*?)```").FindAllSubmatch(manual, -1)
	if len(blocks) == 0 {
		t.Fatalf("the manual has no example: %v", err)
	}
	for _, block := range blocks {
		if _, err := load(t, string(block[1])); err != nil {
			t.Error(err)
		}
	}
}
