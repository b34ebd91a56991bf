package tree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/joho/godotenv"
	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"github.com/exeat/exeat/internal/dotenv"
)

// A Format is the syntax of a settings file.
type Format string

// The formats. JSON may have comments and trailing commas.
const (
	JSON   Format = "JSON"
	TOML   Format = "TOML"
	Dotenv Format = "dotenv"
)

// These bound the parsers' time and recursion, since a sandbox may have written the file.
const (
	maxBrackets = 200_000
	maxTOMLSize = 256 << 10
	maxDepth    = 64
)

var errTooComplex = errors.New("it is too large or too deeply nested")

// FormatOf returns the format that a file's name stands for, and reports whether there is one.
func FormatOf(name string) (Format, bool) {
	switch path.Ext(name) {
	case ".json", ".jsonc":
		return JSON, true
	case ".toml":
		return TOML, true
	case ".env":
		return Dotenv, true
	}
	return "", false
}

// Decode parses a file. An empty one gives an empty tree. The error never quotes the file, which may hold secrets.
func (f Format) Decode(data []byte) (t Tree, err error) {
	text := dotenv.Decode(data)
	if err := dotenv.CheckText(text); err != nil {
		return nil, err
	}
	switch {
	case strings.TrimSpace(text) == "":
		return Tree{}, nil
	case f == JSON:
		t, err = decodeJSON(text)
	case f == TOML:
		t, err = decodeTOML(text)
	default:
		t, err = decodeDotenv(text)
	}
	if err == nil && isDeeperThan(t, maxDepth) {
		return nil, errTooComplex
	}
	return t, err
}

func decodeJSON(text string) (Tree, error) {
	if strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets {
		return nil, errTooComplex
	}
	// A comment on the last line needs an end.
	standard, err := hujson.Standardize([]byte(text + "\n"))
	if err != nil {
		return nil, errors.New("it is not valid JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(standard))
	decoder.UseNumber()
	var t Tree
	if err := decoder.Decode(&t); err != nil || t == nil {
		return nil, errors.New("it is not a JSON object")
	}
	return t, nil
}

func decodeTOML(text string) (Tree, error) {
	if len(text) > maxTOMLSize {
		return nil, errTooComplex
	}
	t := Tree{}
	err := toml.Unmarshal([]byte(text), &t)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("line %d is not valid TOML", line)
	}
	if err != nil {
		return nil, errors.New("it is not valid TOML")
	}
	return t, nil
}

func decodeDotenv(text string) (Tree, error) {
	names, err := dotenv.Names(text)
	if err != nil {
		return nil, err
	}
	t := Tree{}
	for _, name := range names {
		t[name], err = dotenv.Value(text, name)
		if err != nil {
			return nil, err
		}
	}
	return t, nil
}

func isDeeperThan(value any, depth int) bool {
	var children []any
	switch v := value.(type) {
	case Tree:
		children = slices.Collect(maps.Values(v))
	case []any:
		children = v
	}
	return slices.ContainsFunc(children, func(child any) bool { return depth == 0 || isDeeperThan(child, depth-1) })
}

// Encode writes a tree, with its keys sorted.
func (f Format) Encode(t Tree) ([]byte, error) {
	var out bytes.Buffer
	var err error
	switch f {
	case JSON:
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(t)
	case TOML:
		err = toml.NewEncoder(&out).SetMarshalJSONNumbers(true).Encode(t)
	default:
		for _, name := range slices.Sorted(maps.Keys(t)) {
			out.WriteString(dotenvLine(name, fmt.Sprint(t[name])) + "\n")
		}
	}
	return out.Bytes(), err
}

// dotenvLine writes one variable, in single quotes if it can, since all readers take those alike. The library would
// drop a number's leading zeros, and add escapes that Node's reader does not remove.
func dotenvLine(name, value string) string {
	if !strings.ContainsAny(value, "'\r\n") && !strings.HasSuffix(value, `\`) {
		return name + "='" + value + "'"
	}
	line, _ := godotenv.Marshal(map[string]string{name: value}) // It never fails.
	return line
}
