package command

import (
	"errors"
	"math"
	"path/filepath"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
)

// Kind is the source {command: [PROGRAM, ARGUMENT...]}, with or without a field and a ttl.
var Kind = source.Kind{
	Name:    "command",
	Usage:   "{command: [PROGRAM, ARGUMENT]}",
	Options: []source.Option{ttlOption},
	Schema: source.Schema{
		Description: "A program and its arguments, run outside the sandbox with no shell. It prints the secret.",
		IsList:      true,
	},
	Decode:      decode,
	Encode:      encode,
	Inputs:      inputs,
	CheckAWS:    checkAWS,
	NewProvider: func(e source.Environment) source.Provider { return provider{e.Commands} },
}

var ttlOption = source.Option{
	Name:      "ttl",
	Misplaced: "ttl goes with command; remove it",
	Schema:    `{"description": "How long a command's output is used.", "type": "string", "examples": ["30m"]}`,
}

// settings are those of a source whose Location is a program.
type settings struct {
	// words has the program and its arguments, with a NUL between each two.
	words string
	// ttl is zero if the output is used for as long as the task runs.
	ttl time.Duration
}

func wordsOf(s credentials.Source) []string {
	return strings.Split(source.SettingsOf[settings](s).words, "\x00")
}

func decode(d *source.Decoder, from strictyaml.Object) credentials.Source {
	field, _ := d.Text(from.Fields["field"], "field")
	list := from.Fields["command"]
	if list.Kind != yaml.SequenceNode || len(list.Content) == 0 {
		d.Fail(from.PositionOf("command"), "command is a list of a program and its arguments, "+
			"since no shell splits it; write, say, [gh, auth, token]")
		return credentials.Source{}
	}
	var words []string
	for _, item := range list.Content {
		words = append(words, decodeWord(d, item))
	}
	program := words[0]
	at := strictyaml.PositionOf(list.Content[0])
	switch {
	case filepath.IsAbs(program):
	case strings.Contains(program, "/"):
		d.Fail(at, "a program is a name on PATH or a full path, outside the project, since a sandbox can write there")
	case strings.Contains(program, " "):
		d.Fail(at, "no shell splits a command; put commas between its words, as in [gh, auth, token]")
	}
	return credentials.Source{
		Location: program,
		Field:    field.Value,
		Settings: settings{words: strings.Join(words, "\x00"), ttl: decodeTTL(d, from.Fields["ttl"])},
	}
}

// decodeWord reads a program or an argument. It takes no parameters, with which whoever starts a task could
// change what runs.
func decodeWord(d *source.Decoder, n *yaml.Node) string {
	word := d.Literal(n, "a word of a command")
	if strings.Contains(word, "\x00") {
		d.Fail(strictyaml.PositionOf(n), "a word of a command cannot hold a NUL")
	}
	if strings.HasPrefix(word, "~/") && !strings.Contains(word, "${") {
		return d.FilePath(n)
	}
	return word
}

func decodeTTL(d *source.Decoder, n *yaml.Node) time.Duration {
	t, ok := d.Text(n, "ttl")
	if !ok {
		return 0
	}
	ttl, err := time.ParseDuration(t.Value)
	if err != nil || ttl < time.Second || ttl > source.MaxLifetime {
		d.Fail(t.At, "ttl must be a time from a second to a year, such as 30m or 8h")
	}
	return ttl
}

func encode(_ source.Table, s credentials.Source) *yaml.Node {
	words := yamlnode.FlowList()
	for _, word := range wordsOf(s) {
		words.Content = append(words.Content, yamlnode.Text(word))
	}
	n := yamlnode.FlowMap()
	yamlnode.Put(n, "command", words)
	yamlnode.Put(n, "field", yamlnode.Optional(s.Field))
	if ttl := source.SettingsOf[settings](s).ttl; ttl != 0 {
		yamlnode.Put(n, "ttl", yamlnode.Text(ttl.String()))
	}
	return n
}

func inputs(s credentials.Source) []credentials.Input {
	return []credentials.Input{{Command: shown(wordsOf(s))}}
}

// shown returns a command as a user would type it.
func shown(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = safetext.Quote(safetext.Text(word, math.MaxInt))
	}
	return strings.Join(quoted, " ")
}

func checkAWS(s credentials.Source) error {
	if s.Field == "" {
		return errors.New(`sigv4 needs a command that prints JSON, as for AWS's credential_process, ` +
			`and the field of its secret key; add "field: SecretAccessKey"`)
	}
	return nil
}
