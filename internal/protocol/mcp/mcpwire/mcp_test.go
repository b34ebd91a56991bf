package mcpwire

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

// read takes header lines as "Name: value".
func read(body string, lines ...string) (Messages, error) {
	header := http.Header{"Content-Type": {"application/json"}}
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ": ")
		header.Add(key, value)
	}
	return Read(header, []byte(body))
}

func call(method, params string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":` + params + `}`
}

// spell gives an error as "error: …".
func spell(m Messages, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	var names []string
	for _, operation := range m.Operations {
		names = append(names, strings.TrimPrefix(operation.String(), "mcp ")+operation.Args.String())
	}
	return strings.Join(names, ", ")
}

// expect takes want whole, or "!" and a part of an error.
func expect(t *testing.T, input, got, want string) {
	t.Helper()
	part, isError := strings.CutPrefix(want, "!")
	if isError && strings.HasPrefix(got, "error: ") && strings.Contains(got, part) {
		return
	}
	if got != want {
		t.Errorf("%.200q:\n got %.200s\nwant %.200s", input, got, want)
	}
}

var bodies = []struct{ body, want string }{
	{call("tools/call", `{"name":"a","arguments":{"k":[1]},"_meta":{},"task":{}}`), `tool a{"k":[1]}`},
	{call(`tools\/c\u0061ll`, `{"n\u0061me":"\u0061","arguments":null}`), `tool a`},
	{`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a"}}`, `tool a`},
	{call("prompts/get", `{"name":"p","arguments":{"k":"v"}}`), `prompt p{"k":"v"}`},
	{call("resources/read", `{"uri":"file:///a"}`), `resource file:///a`},
	{call("resources/subscribe", `{"uri":"file:///a"}`), `resource file:///a`},
	{call("completion/complete", `{"ref":{"type":"ref/prompt","name":"p"},"argument":{}}`), `prompt p`},
	{call("completion/complete", `{"ref":{"type":"ref/resource","uri":"file:///{a}"}}`), `resource file:///{a}`},
	{call("subscriptions/listen", `{"notifications":{"toolsListChanged":true}}`), `session subscriptions/listen`},
	{
		call("subscriptions/listen", `{"notifications":{"resourceSubscriptions":["a:1","a:2"]}}`),
		`session subscriptions/listen, resource a:1, resource a:2`,
	},
	{call("tasks/get", `{"taskId":"1"}`), `session tasks/get`},
	{call("skills/list", `{}`), `session skills/list`},
	{call("skills/get", `{"uri":"skill://a/SKILL.md"}`), `session skills/get`},
	{call("events/list", `{}`), `session events/list`},
	{call("events/subscribe", `{"delivery":{"url":"https://a.test"}}`), `method events/subscribe`},
	{call("resources/directory/read", `{"uri":"skill://a","cursor":"2"}`), `resource skill://a`},
	{call("tasks/create", `null`), `method tasks/create`},
	{call("notifications/other", `{}`), `method notifications/other`},
	{`{"jsonrpc":"2.0","id":1,"result":null}`, `session`},
	{`{"jsonrpc":"2.0","id":null,"error":{}}`, `session`},
	{"[ " + call("ping", "{}") + " , " + call("tools/call", `{"name":"a"}`) + " ]", `session ping, tool a`},

	{`[ ]`, `!batch is empty`},
	{"[[" + call("ping", "{}") + "]]", `!only the keys`},
	{`{"id":1,"method":"ping"}`, `!only the keys`},
	{`[{"jsonrpc":"2.0","method":"ping","Method":"tools/call"}]`, `!only the keys`},
	{`{"jsonrpc":"2.0","method":"ping","method":"tools/call"}`, `!repeats a key`},
	{`{"jsonrpc":"2.0","id":1,"method":"tools/call","result":null}`, `!exactly one`},
	{`{"jsonrpc":"2.0","id":1,"method":null,"error":{}}`, `!exactly one`},
	{`{"jsonrpc":"2.0","id":1,"result":{},"error":{}}`, `!exactly one`},
	{`{"jsonrpc":"2.0","id":1,"result":{},"params":{}}`, `!exactly one`},
	{`{"jsonrpc":"2.0","id":1}`, `!exactly one`},
	{`{"jsonrpc":"2.0","id":{},"method":"ping"}`, `!an id`},
	{`{"jsonrpc":"2.0","method":["tools/call"]}`, `!not a string`},
	{call("", `{}`), `!is missing`},
	{call("tools/call ", `{}`), `!space at an end`},
	{call("Tools/Call", `{"name":"a"}`), `!letter case`},
	{call("ping", `[]`), `!not an object`},
	{call("other", `{"a":1,"A":2}`), `!how it is spelt`},
	{call("tools/call", `null`), `!params of a message`},
	{call("tools/call", `{"name":"a","Arguments":{}}`), `!params of a message`},
	{call("tools/call", `{"name":["a"]}`), `!not a string`},
	{call("tools/call", `{"name":"a\u0000b"}`), `!control character`},
	{call("tools/call", `{"name":"a","arguments":"{}"}`), `!not an object`},
	{call("tools/call", `{"name":"a","arguments":{"k":1,"K":2}}`), `!how it is spelt`},
	{call("resources/read", `{"uri":"a:1","uris":["a:2"]}`), `!params of a message`},
	{call("completion/complete", `{"ref":{"type":"ref/prompt","name":"p","uri":"a:1"}}`), `!params of a message`},
	{call("completion/complete", `{"ref":{"type":"ref/prompt","name":"p"},"other":1}`), `!params of a message`},
	{call("subscriptions/listen", `{"notifications":{"ResourceSubscriptions":["a:1"]}}`), `!params of a message`},
	{call("subscriptions/listen", `{"notifications":{"resourceSubscriptions":"a:1"}}`), `!params of a message`},
	{call("subscriptions/listen", `{"notifications":{"resourceSubscriptions":[1]}}`), `!not a string`},
}

func TestRead(t *testing.T) {
	for _, test := range bodies {
		expect(t, test.body, spell(read(test.body)), test.want)
	}
	expect(
		t, "a form", spell(Read(http.Header{"Content-Type": {"text/plain"}}, []byte(call("ping", "{}")))),
		"!Content-Type",
	)
}

func TestListsTools(t *testing.T) {
	for method, want := range map[string]bool{"tools/list": true, "prompts/list": false} {
		if m, _ := read("[" + call(method, "{}") + "," + call("ping", "{}") + "]"); m.ListsTools != want {
			t.Errorf("%s: got %v", method, m.ListsTools)
		}
	}
}

func TestHeaders(t *testing.T) {
	const args = `{"s":"eu","o":{"n":42.0,"b":true},"l":["x"]}`
	tool := call("tools/call", `{"name":"é","arguments":`+args+`}`)
	for _, test := range []struct{ body, lines, want string }{
		{tool, "Mcp-Method: tools/call\nMcp-Name: é", "tool é" + args},
		{tool, "Mcp-Name: =?base64?w6k=?=", "tool é" + args},
		{tool, "Mcp-Param-A: =?base64?ZXU=?=\nMcp-Param-B: 42\nMcp-Param-C: true", "tool é" + args},
		{call("tasks/get", `{"taskId":"7"}`), "Mcp-Name: 7", "session tasks/get"},
		{tool, "Mcp-Method: ping", "!Mcp-Method header differs"},
		{tool, "mcp_method: ping", "!Mcp-Method header differs"},
		{tool, "Mcp-Method: =?base64?dG9vbHMvY2FsbA==?=", "!Mcp-Method header differs"},
		{"[" + tool + "," + call("ping", "{}") + "]", "Mcp-Method: tools/call", "!Mcp-Method header differs"},
		{`{"jsonrpc":"2.0","id":1,"result":{}}`, "Mcp-Method: tools/call", "!Mcp-Method header differs"},
		{tool, "Mcp_Name: b", "!Mcp-Name header differs"},
		{call("ping", "{}"), "Mcp-Name: b", "!Mcp-Name header differs"},
		{tool, "Mcp-Name: é\nMcp-Name: b", "!repeated"},
		{tool, "Mcp-Name: é\nMcp_Name: b", "!repeated"},
		{tool, "Mcp-Name: =?base64?w6k?=", "!badly encoded"},
		{tool, "Mcp-Param-A: us", "!value of an argument"},
		{tool, "Mcp_Param_A: s", "!value of an argument"},
		{tool, "Mcp-Param-A: x", "!value of an argument"},
		{"[" + tool + "]", "Mcp-Param-A: eu", "!value of an argument"},
		{call("tools/call", `{"name":"a"}`), "Mcp-Param-A: a", "!value of an argument"},
		{call("prompts/get", `{"name":"a","arguments":{"k":"v"}}`), "Mcp-Param-A: v", "!value of an argument"},
	} {
		expect(t, test.lines, spell(read(test.body, strings.Split(test.lines, "\n")...)), test.want)
	}
}

func TestBounds(t *testing.T) {
	list := func(n int, item string) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	listen := func(n int) string {
		return call("subscriptions/listen", `{"notifications":{"resourceSubscriptions":`+list(n, `"a:1"`)+`}}`)
	}
	if m, err := read(list(maxBatch, listen(9))); err != nil || len(m.Operations) != maxOperations {
		t.Errorf("at the bounds: got %d operations, %v", len(m.Operations), err)
	}
	expect(t, "messages", spell(read(list(maxBatch+1, call("ping", "{}")))), "!1000 messages")
	expect(t, "URIs", spell(read(listen(maxOperations))), "!10000 operations")
	expect(t, "URIs in a batch", spell(read(list(maxBatch, listen(10)))), "!10000 operations")
}

func TestRefuse(t *testing.T) {
	const notice, answer = `{"jsonrpc":"2.0","method":"a"}`, `{"jsonrpc":"2.0","id":2,"result":{}}`
	refusal := func(id, data string) string {
		return `{"jsonrpc":"2.0","id":` + id + `,"error":{"code":-31403,"message":"\"no\""` + data + `}}`
	}
	for _, test := range []struct{ body, data, want string }{
		{call("a", "{}"), `{"k": 1}`, refusal("1", `,"data":{"k":1}`)},
		{call("a", "{}"), `{`, refusal("1", "")},
		{`{"jsonrpc":"2.0","id":9007199254740993,"method":"a"}`, "", refusal("9007199254740993", "")},
		{"[" + call("a", "{}") + "]", "", "[" + refusal("1", "") + "]"},
		{
			"[" + notice + "," + call("a", "{}") + "," + answer + `,{"jsonrpc":"2.0","id":"","method":"a"}]`, "",
			"[" + refusal("1", "") + "," + refusal(`""`, "") + "]",
		},
		{"[" + notice + "," + answer + "]", "", ""},
		{`{"jsonrpc":"2.0","id":null,"method":"a"}`, "", ""},
	} {
		m, _ := read(test.body)
		body, ok := m.Refuse(`"no"`, json.RawMessage(test.data))
		if string(body) != test.want || ok != (test.want != "") {
			t.Errorf("%s: got %s, %v", test.body, body, ok)
		}
	}
}

// FuzzRead holds the tool calls to those that encoding/json, which ignores the case of keys, finds.
func FuzzRead(f *testing.F) {
	for _, test := range bodies {
		f.Add(test.body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		m, err := read(body)
		if err != nil {
			return
		}
		if refusal, ok := m.Refuse(body, json.RawMessage(body)); ok != json.Valid(refusal) {
			t.Fatalf("refused with %q, %v", refusal, ok)
		}
		if !m.batch {
			body = "[" + body + "]"
		}
		var batch []struct {
			Method string
			Params struct{ Name, Arguments json.RawMessage }
		}
		if err := json.Unmarshal([]byte(body), &batch); err != nil || len(m.Operations) < len(batch) {
			t.Fatalf("got %s for %d messages, %v", spell(m, nil), len(batch), err)
		}
		var got, want string
		for _, operation := range m.Operations {
			if operation.Verb == rules.MCPTool {
				got += operation.Name + "\n" + operation.Args.String() + "\n"
			}
		}
		for _, msg := range batch {
			var name string
			if strings.EqualFold(msg.Method, "tools/call") && json.Unmarshal(msg.Params.Name, &name) == nil {
				want += name + "\n" + strings.TrimPrefix(string(msg.Params.Arguments), "null") + "\n"
			}
		}
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
