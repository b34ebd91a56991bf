//go:build linux && clients

package clients

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
)

// A mockModel serves the streaming APIs of Anthropic, OpenAI and Gemini, on any host. The prompt is its script: to
// [runPrompt] it answers with a call of the agent's shell tool, to the result of that call with [finished], and to
// anything else with [greeting]. Each reply reports tokensPerReply tokens. The zero value is ready for use.
type mockModel struct {
	// other serves the requests that are not for a model. If it is nil, they get a 404.
	other http.Handler
	// noSockets makes Codex fall back from a WebSocket to HTTP.
	noSockets bool

	mu       sync.Mutex
	requests []modelRequest
	outputs  []string
}

// A modelRequest is a request that a model has answered.
type modelRequest struct {
	header http.Header
	body   string
	// prompt is the text that the agent has added since the model last spoke.
	prompt string
}

// greeting is the answer to a prompt that asks for no command.
const greeting = "Hello from the mock model."

// runPrompt returns the prompt that makes the agent run a command of one line.
func runPrompt(command string) string { return "Please run <<" + command + ">>" }

var runPromptPattern = regexp.MustCompile(`Please run <<(.*)>>`)

// finished returns the answer to the result of the nth command, counting from 1.
func finished(n int) string { return fmt.Sprintf("Command %d has finished.", n) }

// received returns the requests that the model has answered.
func (m *mockModel) received() []modelRequest {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// replies returns the number of those requests.
func (m *mockModel) replies() int64 { return int64(len(m.received())) }

// wantCredential checks that each of those requests had the API key in a header.
func (m *mockModel) wantCredential(t *testing.T) {
	t.Helper()
	for _, request := range m.received() {
		has(t, fmt.Sprint(request.header), madeUpModelKey)
	}
}

// sent returns the bodies of all those requests.
func (m *mockModel) sent() string {
	var all strings.Builder
	for _, request := range m.received() {
		all.WriteString(request.body + "\n")
	}
	return all.String()
}

// commands returns the number of commands whose result has come.
func (m *mockModel) commands() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.outputs)
}

// output returns the agent's report of the nth command as JSON, or nothing if it has not come.
func (m *mockModel) output(n int) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n > len(m.outputs) {
		return ""
	}
	return m.outputs[n-1]
}

// A turn is what an agent has added to a conversation since the model last spoke.
type turn struct {
	text     string
	output   string // a tool's result
	hasShell bool   // false in an agent's side requests, such as for a title
}

// An answer is a command to run, or else text.
type answer struct {
	id            int
	command, text string
}

// answer keeps a request, and decides what to say to its last turn.
func (m *mockModel) answer(request modelRequest, last turn) answer {
	m.mu.Lock()
	defer m.mu.Unlock()
	request.prompt = last.text
	m.requests = append(m.requests, request)
	a := answer{id: len(m.requests), text: greeting}
	if !last.hasShell {
		return a
	}
	if match := runPromptPattern.FindStringSubmatch(last.text); match != nil {
		a.command = match[1]
	} else if last.output != "" {
		m.outputs = append(m.outputs, last.output)
		a.text = finished(len(m.outputs))
	}
	return a
}

func (m *mockModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	read := func() modelRequest {
		body, _ := io.ReadAll(r.Body) // A body that is cut off gets the greeting.
		return modelRequest{header: r.Header.Clone(), body: string(body)}
	}
	switch path := r.URL.Path; {
	case path == "/v1/messages":
		sendModelEvents(w, m.anthropicEvents(read())...)
	case strings.HasSuffix(path, "/responses") && r.Method == http.MethodPost:
		sendModelEvents(w, m.openAIEvents(read())...)
	case strings.HasSuffix(path, "/responses"):
		m.serveSocket(w, r)
	case strings.HasSuffix(path, ":streamGenerateContent"):
		sendModelEvents(w, m.geminiResponse(read()))
	case strings.HasSuffix(path, ":generateContent"):
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, m.geminiResponse(read()))
	case m.other != nil:
		m.other.ServeHTTP(w, r)
	default:
		http.NotFound(w, r)
	}
}

// jsonString returns text as a JSON string.
func jsonString(text string) string {
	data, _ := json.Marshal(text) // Every string can be encoded.
	return string(data)
}

// contentBlocks is the content of a message for Anthropic or OpenAI, where a string stands for one block of text.
type contentBlocks []contentBlock

type contentBlock struct {
	Type, Text string
	Content    json.RawMessage
}

func (c *contentBlocks) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]contentBlock)(c))
	}
	*c = make(contentBlocks, 1)
	return json.Unmarshal(data, &(*c)[0].Text)
}

func (t *turn) add(blocks contentBlocks) {
	for _, block := range blocks {
		t.text += block.Text + "\n"
		if block.Type == "tool_result" {
			t.output = string(block.Content)
		}
	}
}

func (m *mockModel) anthropicEvents(request modelRequest) []string {
	var body struct {
		Messages []struct {
			Role    string
			Content contentBlocks
		}
	}
	_ = json.Unmarshal([]byte(request.body), &body) // What is not understood gets the greeting.
	var last turn
	for _, message := range body.Messages {
		last.add(message.Content)
		if message.Role == "assistant" {
			last = turn{}
		}
	}
	last.hasShell = strings.Contains(request.body, `"name":"Bash"`)

	a := m.answer(request, last)
	events := anthropicText(a.text)
	if a.command != "" {
		block := fmt.Sprintf(`{"type":"tool_use","id":"toolu_%d","name":"Bash","input":{}}`, a.id)
		input := `{"command":` + jsonString(a.command) + `}`
		events = anthropicReply(block, `{"type":"input_json_delta","partial_json":`+jsonString(input)+`}`, "tool_use")
	}
	// Claude Code merges messages that have the same ID.
	events[0] = strings.Replace(events[0], `"msg_`, fmt.Sprintf(`"msg_%d_`, a.id), 1)
	return events
}

func (m *mockModel) openAIEvents(request modelRequest) []string {
	var body struct {
		Input []struct {
			Type, Role string
			Content    contentBlocks
			Output     json.RawMessage
		}
		Text struct{ Format json.RawMessage }
	}
	_ = json.Unmarshal([]byte(request.body), &body) // What is not understood gets the greeting.
	var last turn
	for _, item := range body.Input {
		last.add(item.Content)
		switch {
		case strings.HasSuffix(item.Type, "_call_output"):
			last.output = string(item.Output)
		case strings.HasSuffix(item.Type, "_call"), item.Role == "assistant":
			last = turn{}
		}
	}
	// On a socket, Codex lists its tools only once. Its side requests ask for a format.
	last.hasShell = body.Text.Format == nil

	a := m.answer(request, last)
	created := fmt.Sprintf(`{"type":"response.created","response":{"id":"resp_%d","model":"mock"}}`, a.id)
	completed := fmt.Sprintf(`{"type":"response.completed","response":{"id":"resp_%d","model":"mock","usage":%s}}`,
		a.id, responsesUsage)
	// Codex warms a socket up with a request for no output.
	if strings.Contains(request.body, `"generate":false`) {
		return []string{created, completed}
	}
	item := `{"type":"message","role":"assistant","content":[{"type":"output_text","text":` + jsonString(a.text) + `}]}`
	if a.command != "" {
		item = m.codexCall(a)
	}
	return []string{created, `{"type":"response.output_item.done","item":` + item + `}`, completed}
}

// codexCall returns the item that makes Codex run a command. To its default model Codex offers the shell only as a
// function in a script.
func (m *mockModel) codexCall(a answer) string {
	arguments := `{"cmd":` + jsonString(a.command) + `,"yield_time_ms":30000}`
	if !strings.Contains(m.sent(), `"type":"custom","name":"exec"`) {
		return fmt.Sprintf(`{"type":"function_call","call_id":"call_%d","name":"exec_command","arguments":%s}`,
			a.id, jsonString(arguments))
	}
	script := `// @exec: {"yield_time_ms": 60000}` + "\ntext((await tools.exec_command(" + arguments + ")).output)"
	return fmt.Sprintf(`{"type":"custom_tool_call","call_id":"call_%d","name":"exec","input":%s}`,
		a.id, jsonString(script))
}

// serveSocket serves OpenAI's Responses API over a WebSocket.
func (m *mockModel) serveSocket(w http.ResponseWriter, r *http.Request) {
	if m.noSockets {
		w.WriteHeader(http.StatusUpgradeRequired)
		return
	}
	socket, err := websocket.Accept(w, r,
		&websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(-1)
	for {
		_, body, err := socket.Read(r.Context())
		if err != nil {
			return
		}
		for _, event := range m.openAIEvents(modelRequest{header: r.Header.Clone(), body: string(body)}) {
			_ = socket.Write(r.Context(), websocket.MessageText, []byte(event)) // The next read fails too.
		}
	}
}

// A geminiRequest is a request to the Gemini API. With a Google login it is wrapped in another, and so is its response.
type geminiRequest struct {
	Request  *geminiRequest
	Contents []struct {
		Role  string
		Parts []struct {
			Text             string
			FunctionResponse json.RawMessage
		}
	}
	GenerationConfig struct{ ResponseMimeType string }
}

const (
	geminiUsage = `{"promptTokenCount":1300,"cachedContentTokenCount":1000,"candidatesTokenCount":30,` +
		`"thoughtsTokenCount":4,"totalTokenCount":1334}`
	// geminiVerdict answers the side requests in which Gemini CLI picks a model, or asks who speaks next.
	geminiVerdict = `{"reasoning":"none","model_choice":"flash","complexity_reasoning":"none","complexity_score":1,` +
		`"next_speaker":"user"}`
)

func (m *mockModel) geminiResponse(request modelRequest) string {
	var body geminiRequest
	_ = json.Unmarshal([]byte(request.body), &body) // What is not understood gets the greeting.
	wrapped := body.Request != nil
	if wrapped {
		body = *body.Request
	}
	var last turn
	for _, content := range body.Contents {
		for _, part := range content.Parts {
			last.text += part.Text + "\n"
			last.output += string(part.FunctionResponse)
		}
		if content.Role == "model" {
			last = turn{}
		}
	}
	last.hasShell = strings.Contains(request.body, `"functionDeclarations"`)

	a := m.answer(request, last)
	part := `{"text":` + jsonString(a.text) + `}`
	switch {
	case a.command != "":
		part = `{"functionCall":{"name":"run_shell_command","args":{"command":` + jsonString(a.command) + `}}}`
	case body.GenerationConfig.ResponseMimeType == "application/json":
		part = `{"text":` + jsonString(geminiVerdict) + `}`
	}
	response := `{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}],` +
		`"modelVersion":"mock","usageMetadata":` + geminiUsage + `}`
	if wrapped {
		return `{"response":` + response + `}`
	}
	return response
}
