package source

import (
	"fmt"
	"slices"
	"strings"
)

// A Schema is a kind's part of the JSON Schema of a policy file. Its texts are printable ASCII.
type Schema struct {
	Description string
	// Example is an optional location of a stored kind.
	Example string
	// IsList says that a stored kind's location is a list of words.
	IsList bool
	// Definition is the JSON Schema of a minting kind's settings, and DefinitionName is its name among the
	// definitions. It may refer to the others there, such as "#/definitions/key" for a [Decoder.Key].
	DefinitionName, Definition string
}

// These describe the keys that any stored kind may have beside its name.
var (
	fieldSchema = Schema{
		Description: "The variable of a dotenv file, or the member of a JSON file or of Vault's reply, " +
			"which may be a path with dots.",
	}
	accessKeyIDSchema  = Schema{Description: "For sigv4, the variable or field with the access key id."}
	sessionTokenSchema = Schema{Description: "For sigv4, the variable or field with the session token."}
)

// SchemaDefinitions returns members for the "definitions" of the policy's JSON Schema, with commas between:
// "key" for a secret that a source mints with, "source" for the value of "from", "sshKey" for that value where
// it is an SSH key, and those of the kinds.
func (t Table) SchemaDefinitions() string {
	stored, minting := t.yielding(Text).split()
	var keyProperties []string
	for _, kind := range stored {
		keyProperties = append(keyProperties, kind.Schema.property(string(kind.Name)))
	}
	keyProperties = append(keyProperties, fieldSchema.property("field"))
	for _, option := range stored.options() {
		keyProperties = append(keyProperties, jsonMember(option.Name, option.Schema))
	}

	sourceProperties := slices.Clone(keyProperties)
	for _, kind := range minting {
		sourceProperties = append(sourceProperties, kind.Schema.property(string(kind.Name)))
	}
	sourceProperties = append(sourceProperties,
		accessKeyIDSchema.property("access_key_id"),
		sessionTokenSchema.property("session_token"),
	)

	sshKeyProperties := slices.Clone(keyProperties)
	for _, kind := range t.yielding(SSHKey) {
		sshKeyProperties = append(sshKeyProperties, kind.Schema.property(string(kind.Name)))
	}

	definitions := []string{
		jsonMember("key", objectSchema(keyProperties)),
		jsonMember("source", objectSchema(sourceProperties)),
		jsonMember("sshKey", objectSchema(sshKeyProperties)),
	}
	for _, kind := range minting {
		definition := strings.TrimSpace(kind.Schema.Definition)
		definitions = append(definitions, jsonMember(kind.Schema.DefinitionName, definition))
	}
	return strings.Join(definitions, ",\n")
}

// property returns the member of "properties" for a key whose value s describes.
func (s Schema) property(key string) string {
	value := `"type": ["string", "number", "boolean"]`
	if s.IsList {
		value = `"type": "array", "minItems": 1, "items": {` + value + `}`
	}
	if s.DefinitionName != "" {
		value = fmt.Sprintf(`"allOf": [{"$ref": "#/definitions/%s"}]`, s.DefinitionName)
	}
	if s.Example != "" {
		value += fmt.Sprintf(`, "examples": [%q]`, s.Example)
	}
	return jsonMember(key, fmt.Sprintf(`{"description": %q, %s}`, s.Description, value))
}

// objectSchema returns the schema of an object that has no other properties.
func objectSchema(properties []string) string {
	const format = `{
  "type": "object",
  "properties": {
    %s
  },
  "additionalProperties": false
}`
	return fmt.Sprintf(format, strings.Join(properties, ",\n    "))
}

func jsonMember(name, value string) string { return fmt.Sprintf("%q: %s", name, value) }
