package table

import (
	"math/bits"
	"reflect"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/protocol"
)

func TestEachFormatIsOneBitOfOneProtocol(t *testing.T) {
	owners := map[protocol.Format]string{protocol.PlainJSON: "plain JSON", protocol.IDLookup: "look-ups"}
	for _, p := range All {
		for verb, traits := range p.Verbs() {
			if Of(verb) != p || verb.Kind() == "" || strings.Contains(verb.Kind(), " ") {
				t.Errorf("the verb %q is not %q and one more word", verb, p.Name())
			}
			if traits.Format == 0 {
				continue
			}
			owner, isTaken := owners[traits.Format]
			if bits.OnesCount(uint(traits.Format)) != 1 || (isTaken && owner != p.Name()) {
				t.Errorf("%s has the format %b, which is not one bit, or is that of %s", verb, traits.Format, owner)
			}
			owners[traits.Format] = p.Name()
		}
	}
}

func TestALearnedRuleNamesOnlyItsOperation(t *testing.T) {
	// Git learns only from the paths of its endpoints, and other protocols from any.
	const path = "/app/git-receive-pack"
	for _, p := range All {
		if p.Name() == "sql" {
			continue // Its rules name a database and verbs, but no operation.
		}
		for verb, traits := range p.Verbs() {
			name := p.SampleName(verb)
			grant, ok := p.Learn(verb, name, path)
			if !ok {
				t.Errorf("%s %s is not learned", verb, name)
			}
			if grant.Name == "" || traits.IsHousekeeping {
				continue
			}
			t.Run(string(verb), func(t *testing.T) {
				phrase, err := Parse(strings.Fields(grant.Rule + " " + grant.Name))
				if err != nil || phrase.Verb != verb || !reflect.DeepEqual(phrase.Names, []string{name}) {
					t.Fatalf("%+v is read as %+v, %v", grant, phrase, err)
				}
				if again, err := Parse(Words(phrase)); err != nil || !reflect.DeepEqual(again, phrase) {
					t.Errorf("the normal form of %+v is read as %+v, %v", phrase, again, err)
				}
				for _, suffix := range []string{"*", ",other", " other", "${task}", "\n", "..."} {
					if _, ok := p.Learn(verb, name+suffix, path); ok {
						t.Errorf("the name %q is learned", name+suffix)
					}
				}
			})
		}
	}
}
