package schema_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/rules"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func validator(t *testing.T) func(policy string) error {
	t.Helper()
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(rules.Schema()))
	must(t, err)
	compiler := jsonschema.NewCompiler()
	must(t, compiler.AddResource("policy.schema.json", doc))
	schema, err := compiler.Compile("policy.schema.json")
	must(t, err)
	return func(policy string) error {
		var value any
		must(t, yaml.Unmarshal([]byte(policy), &value))
		data, err := json.Marshal(value)
		must(t, err)
		value, err = jsonschema.UnmarshalJSON(bytes.NewReader(data))
		must(t, err)
		return schema.Validate(value)
	}
}

func TestEveryValidPolicyFits(t *testing.T) {
	validate := validator(t)
	count := 0
	blocks := regexp.MustCompile("(?s)```yaml\n(version: 1\n.*?)```")
	must(t, filepath.WalkDir("../../..", func(path string, entry fs.DirEntry, err error) error {
		// Such as .tools and .git, which are large and hold nothing of ours.
		if err == nil && entry.IsDir() && path != "../../.." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || (filepath.Ext(path) != ".yaml" && filepath.Ext(path) != ".md") {
			return err
		}
		data, err := os.ReadFile(path)
		policies := []string{string(data)}
		for _, block := range blocks.FindAllStringSubmatch(string(data), -1) {
			policies = append(policies, block[1])
		}
		for _, policy := range policies {
			if _, err := rules.Parse(path, []byte(policy)); err != nil {
				continue
			}
			count++
			if validate(policy) != nil {
				t.Errorf("%s: %v", path, validate(policy))
			}
		}
		return err
	}))
	if count < 30 {
		t.Errorf("only %d policies were found", count)
	}
}

// The loader lists the keys that it knows wherever it meets another.
func TestTheKeysAreTheLoaders(t *testing.T) {
	const service, source = "services: {s: {hosts: [a.test], %s}}", "credential: {always: true, from: %s}"
	in := func(outer, inner string) string { return fmt.Sprintf(outer, inner) }
	places := map[string]string{
		"":            "KEY",
		"limits":      "limits: {KEY}",
		"flow":        "flows: [{KEY}]",
		"price":       "prices: {m: {KEY}}",
		"test":        "tests: [{KEY}]",
		"service":     in(service, "KEY"),
		"longRule":    in(service, "allow: [{rule: GET /, KEY}]"),
		"comparison":  in(service, "allow: [{rule: GET /, query: {q: {KEY}}}]"),
		"lookup":      in(service, "allow: [{rule: graphql /q query, lookup: {KEY}}]"),
		"credential":  in(service, "credential: {from: {env: A}, KEY}"),
		"choice":      in(service, "credential: {first_of: [], KEY}"),
		"placeholder": in(service, "credential: {from: {env: A}, placeholder: {env: A, KEY}}"),
		"slot":        in(service, "credential: {from: {env: A}, as: {KEY}}"),
		"login":       in(service, "login: {KEY}"),
		"tokenShape":  in(service, "login: {access_token: {KEY}}"),
		"callback":    in(service, "login: {callback: {KEY}}"),
		"agent":       in(service, "login: {agent: {KEY}}"),
		"source":      in(service, in(source, "{KEY}")),
		"sshKey":      "signing: {from: {KEY}}",
		"key":         in(service, in(source, "{oauth2: {token_url: x, key: {KEY}}}")),
	}
	for _, kind := range kinds.All {
		if kind.Schema.DefinitionName != "" {
			places[kind.Schema.DefinitionName] = in(service, in(source, "{"+string(kind.Name)+": {KEY}}"))
		}
	}
	type object struct {
		Properties  map[string]struct{ Description string }
		Definitions map[string]object
	}
	var root object
	must(t, json.Unmarshal([]byte(rules.Schema()), &root))
	root.Definitions[""] = object{Properties: root.Properties}
	validate := validator(t)
	for name, o := range root.Definitions {
		if o.Properties == nil {
			continue
		}
		policy := "version: 1\n" + strings.Replace(places[name], "KEY", "qqqqqqqqqq: 1", 1)
		_, err := rules.Parse("p", []byte(policy))
		listed := regexp.MustCompile(`"qqqqqqqqqq".*expected one of (.*)`).FindStringSubmatch(fmt.Sprint(err))
		if listed == nil {
			t.Fatalf("%s: the loader says %v", name, err)
		}
		known := strings.Split(listed[1], ", ")
		for _, key := range known {
			if o.Properties[key].Description == "" && (name != "credential" || key != "first_of") {
				t.Errorf("%s: the schema does not describe %s", name, key)
			}
		}
		for key := range o.Properties {
			if !slices.Contains(known, key) {
				t.Errorf("%s: the loader does not know %s", name, key)
			}
		}
		if err := validate(policy); !strings.Contains(fmt.Sprint(err), "'qqqqqqqqqq' not allowed") {
			t.Errorf("%s: for an unknown key the schema says %v", name, err)
		}
	}
}
