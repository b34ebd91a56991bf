package mcpwire

import (
	"errors"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/exeat/exeat/internal/protocol/content"
	"github.com/exeat/exeat/internal/protocol/mcp"
	"github.com/exeat/exeat/rules"
)

var errParams = errors.New("the params of a message are missing, " +
	"or have a key or a value that its method does not take")

// operations returns at least one operation for the message, or an error. A call counts with or without an
// id, as some servers run it either way.
func (m message) operations() ([]rules.Operation, error) {
	if read := readerOf(m.method); read != nil {
		return read(m.params)
	}
	if readerOf(strings.ToLower(strings.ToUpper(m.method))) != nil {
		return nil, errors.New("a method differs from one of MCP's only in letter case")
	}
	verb := mcp.Method
	if m.method == "" || isSessionMethod(m.method) {
		verb = mcp.Session
	}
	return []rules.Operation{{Verb: verb, Name: m.method}}, nil
}

// readerOf returns the function that reads a method's params, or nil if those are not judged.
func readerOf(method string) func(params gjson.Result) ([]rules.Operation, error) {
	switch method {
	case "tools/call":
		return func(params gjson.Result) ([]rules.Operation, error) { return readCall(mcp.Tool, params) }
	case "prompts/get":
		return func(params gjson.Result) ([]rules.Operation, error) { return readCall(mcp.Prompt, params) }
	case "resources/read", "resources/subscribe":
		return readResource
	case "resources/directory/read":
		return readDirectory
	case "completion/complete":
		return readCompletion
	case "subscriptions/listen":
		return readListen
	}
	return nil
}

// isSessionMethod reports whether a method only maintains a session or lists what it offers. It knows the
// revisions from 2025-03-26 to 2026-07-28, and the extensions for tasks, skills and events. A skill's
// content is a resource: skills/get returns only its entry in the list.
func isSessionMethod(method string) bool {
	switch method {
	case "initialize", "server/discover", "ping", "logging/setLevel", "resources/unsubscribe",
		"tools/list", "prompts/list", "resources/list", "resources/templates/list",
		"skills/list", "skills/get", "events/list",
		"notifications/initialized", "notifications/cancelled", "notifications/progress",
		"notifications/roots/list_changed", "notifications/tasks/status",
		"tasks/get", "tasks/result", "tasks/list", "tasks/cancel", "tasks/update":
		return true
	}
	return false
}

// paramsOf returns the members of params, and reports whether each is one of keys or one that MCP may add
// to any request.
func paramsOf(params gjson.Result, keys ...string) (map[string]gjson.Result, bool) {
	return content.Members(params, append(keys, "_meta", "task", "inputResponses", "requestState")...)
}

func readCall(verb rules.Verb, params gjson.Result) ([]rules.Operation, error) {
	fields, ok := paramsOf(params, "name", "arguments")
	if !ok {
		return nil, errParams
	}
	args, err := optionalObject(fields["arguments"])
	if err != nil {
		return nil, err
	}
	return named(verb, fields["name"], args)
}

func readResource(params gjson.Result) ([]rules.Operation, error) {
	fields, ok := paramsOf(params, "uri")
	if !ok {
		return nil, errParams
	}
	return named(mcp.Resource, fields["uri"], rules.JSON{})
}

func readDirectory(params gjson.Result) ([]rules.Operation, error) {
	fields, ok := paramsOf(params, "uri", "cursor")
	if !ok {
		return nil, errParams
	}
	return named(mcp.Resource, fields["uri"], rules.JSON{})
}

func readCompletion(params gjson.Result) ([]rules.Operation, error) {
	fields, _ := paramsOf(params, "ref", "argument", "context")
	if ref, ok := content.Members(fields["ref"], "type", "name", "title"); ok && ref["type"].Str == "ref/prompt" {
		return named(mcp.Prompt, ref["name"], rules.JSON{})
	}
	if ref, ok := content.Members(fields["ref"], "type", "uri"); ok && ref["type"].Str == "ref/resource" {
		return named(mcp.Resource, ref["uri"], rules.JSON{})
	}
	return nil, errParams
}

func readListen(params gjson.Result) ([]rules.Operation, error) {
	fields, _ := paramsOf(params, "notifications")
	wanted, ok := content.Members(fields["notifications"],
		"resourceSubscriptions", "toolsListChanged", "promptsListChanged", "resourcesListChanged", "taskIds")
	uris := wanted["resourceSubscriptions"]
	operations := []rules.Operation{{Verb: mcp.Session, Name: "subscriptions/listen"}}
	switch {
	case ok && uris.Type == gjson.Null:
		return operations, nil
	case !ok || !uris.IsArray():
		return nil, errParams
	}
	for _, uri := range uris.ForEach {
		if !isName(uri) {
			return nil, errName
		}
		operations = append(operations, rules.Operation{Verb: mcp.Resource, Name: uri.Str})
		if len(operations) > maxOperations {
			return nil, errTooMany
		}
	}
	return operations, nil
}

func named(verb rules.Verb, name gjson.Result, args rules.JSON) ([]rules.Operation, error) {
	if !isName(name) {
		return nil, errName
	}
	return []rules.Operation{{Verb: verb, Name: name.Str, Args: args}}, nil
}
