package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/exeat/exeat/test/golden"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"exeat": main}) }

// The scripts use only commands that send nothing. The rest are tested in the lab.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:           "../../testdata/cli",
		UpdateScripts: golden.Updating(),
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": status},
	})
}

// status runs exeat and demands an exit status: status 2 task end.
func status(ts *testscript.TestScript, _ bool, args []string) {
	got := "exit status 0"
	if err := ts.Exec("exeat", args[1:]...); err != nil {
		got = err.Error()
	}
	if got != "exit status "+args[0] {
		ts.Fatalf("%s, want %s", got, args[0])
	}
}

// The lower layers must not import the gateway's domain, or each other.
func TestImportsPointOneWay(t *testing.T) {
	const module = "github.com/exeat/exeat/"
	helpers := []string{
		"internal/contentcoding", "internal/dotenv", "internal/errtext", "internal/formscan",
		"internal/login", "internal/logintemplate", "internal/ports",
		"internal/lazy", "internal/panics", "internal/param", "internal/protocol",
		"internal/safetext", "internal/share", "internal/source", "internal/statefile",
		"internal/strictyaml", "internal/upstream", "internal/vaultclient", "internal/wsframe", "internal/yamlnode",
	}
	for _, layer := range []string{"rules", "dns", "proxy", "broker", "internal/state"} {
		t.Run(layer, func(t *testing.T) {
			out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+layer+"/...").Output()
			if err != nil {
				t.Fatal(err)
			}
			allowed := slices.Concat(helpers, []string{"rules", layer})
			for dependency := range strings.FieldsSeq(string(out)) {
				path, isOurs := strings.CutPrefix(dependency, module)
				contains := func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
				if isOurs && !slices.ContainsFunc(allowed, contains) {
					t.Errorf("%s imports %s", layer, path)
				}
			}
		})
	}
}

// Package rules links every kind of secret source, so a kind must leave a large library to the broker.
func TestRulesDoesNotLinkVaultsClient(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../rules").Output()
	if err != nil {
		t.Fatal(err)
	}
	if slices.Contains(strings.Fields(string(out)), "github.com/hashicorp/vault/api") {
		t.Error("rules imports Vault's client")
	}
}
