package rules

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/golden"
)

// A released preset must never allow more, so its meaning is pinned by its digest.
func TestPresetsPassTheirTestsAndKeepTheirMeaning(t *testing.T) {
	var digests strings.Builder
	var names []string
	for _, preset := range Presets() {
		file, err := Parse(preset.String(), []byte(preset.Text))
		if err != nil {
			t.Fatal(err)
		}
		results, err := file.Test(Options{IsSet: file.isSetInSamples})
		if err != nil || len(results) == 0 {
			t.Fatalf("%s has %d tests: %v", preset, len(results), err)
		}
		for _, r := range results {
			if !r.Passed() {
				t.Errorf("%s:%d: got %+v", preset, r.Line, r.Verdict)
			}
		}
		policy, _ := file.Bind(Options{IsSet: file.isSetInSamples})
		fmt.Fprintln(&digests, preset, policy.Digest())
		names = append(names, preset.Name)
	}
	golden.Check(t, "../testdata/formats/presets.txt", digests.String())
	if _, err := new(File).Bind(Options{Allow: names, IsSet: everySet, FindMirror: sampleMirror}); err != nil {
		t.Errorf("all together: %v", err)
	}
}

func TestACredentialGoesOnlyToTheFirstMirror(t *testing.T) {
	file, err := Parse("p.yaml", []byte(`version: 1
services:
  go: {preset: go, hosts: [proxy.test, sums.test], credential: {from: {env: KEY}, always: true}}
  hub: {preset: huggingface, hosts: [hub.test], credential: none}
  code: {preset: gitlab, hosts: [code.test]}`))
	if err != nil || len(file.Warnings()) != 0 {
		t.Fatal(err, file.Warnings())
	}
	policy, _ := file.Bind(Options{IsSet: everySet})
	for host, want := range map[string]bool{
		"proxy.test": true,
		"sums.test":  false,
		"hub.test":   false,
		"code.test":  false,
	} {
		t.Run(host, func(t *testing.T) {
			if got := policy.Resolve(hostNamed(t, host)).Service.HasCredential(); got != want {
				t.Errorf("%s has a credential: %t", host, got)
			}
		})
	}
}

func TestACredentialBesideAPresetKeepsItsSlots(t *testing.T) {
	file, err := Parse("p.yaml",
		[]byte("version: 1\nservices: {code: {preset: github, credential: {from: {vault: secret/gh, field: token}}}}"))
	if err != nil {
		t.Fatal(err)
	}
	policy, _ := file.Bind(Options{})
	got := map[string]string{}
	for _, s := range policy.Services() {
		c, _ := s.Credential()
		got[s.Name()] = fmt.Sprintf("%s %s %v %t", c.Source.Location, c.Placeholder.Env, c.Slots, c.Always)
	}
	for name, want := range map[string]string{
		"code":         "secret/gh GH_TOKEN [{bearer }] false",
		"code.git":     "secret/gh GH_TOKEN [{basic } {bearer }] true",
		"code.storage": "  [] false",
	} {
		t.Run(name, func(t *testing.T) {
			if got[name] != want {
				t.Errorf("%s has %q, want %q", name, got[name], want)
			}
		})
	}
}

func TestAPresetsKeyStaysWithItsOwnHosts(t *testing.T) {
	for _, c := range []struct {
		keys, host string
		brokered   bool
	}{
		{"", "huggingface.co", true},
		{"hosts: [https://HuggingFace.co/]", "huggingface.co", true},
		{"hosts: [mirror.test]", "mirror.test", false},
		{"hosts: [huggingface.co:8443]", "huggingface.co", false},
		{"dial: 127.0.0.1:8443", "huggingface.co", false},
		{"hosts: [mirror.test], credential: {from: {env: HF_TOKEN}}", "mirror.test", true},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			policy := bindService(t, "preset: huggingface, "+c.keys, Options{IsSet: everySet})
			service := policy.Resolve(hostNamed(t, c.host)).Service
			hint, atStart := service.CredentialHint()
			hinted := atStart && strings.Contains(hint, "credential: {from: {env: HF_TOKEN}}")
			if service.HasCredential() != c.brokered || hinted == c.brokered {
				t.Errorf("{%s}: brokered is %t, and the hint %q", c.keys, service.HasCredential(), hint)
			}
		})
	}
}

func TestTheHintForAMirrorKeepsTheSlotsOfTheKeyThatIsSet(t *testing.T) {
	const aimed = "preset: anthropic, hosts: [mirror.test]"
	o := Options{IsSet: func(name string) bool { return name == "CLAUDE_CODE_OAUTH_TOKEN" }}
	hint, _ := bindService(t, aimed, o).Services()[0].CredentialHint()
	advice := strings.Split(hint, `"`)[1]
	got, _ := bindService(t, aimed+", "+advice, o).Services()[0].Credential()
	own, _ := bindService(t, "preset: anthropic", o).Services()[0].Credential()
	if !reflect.DeepEqual(got, own) {
		t.Errorf("%s gives %+v, want %+v", advice, got, own)
	}
}
