package usage

import (
	"strings"
	"testing"
	"testing/iotest"

	"github.com/exeat/exeat/rules"
)

const codeAssistStream = "POST /v1internal:streamGenerateContent?alt=sse"

func TestCodeAssistIsChargedWhatItReports(t *testing.T) {
	wrap := func(response string) string {
		return `{"response":` + strings.ReplaceAll(response, "\n", "") + `,"traceId":"1"}`
	}
	for name, c := range map[string]reservedCall{
		"document":   {body: wrap(geminiLast), want: geminiUsage},
		"events":     {body: sse(wrap(geminiChunk), wrap(geminiLast)), want: geminiUsage},
		"events cut": {body: sse(wrap(geminiChunk)), isCut: true, want: used("gemini", 100, 0, 0, 1000)},
	} {
		t.Run(name, func(t *testing.T) {
			c.line = codeAssistStream
			got := c.run(t, iotest.OneByteReader)
			if got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestTheMaximumOfCodeAssistComesFromTheWrappedRequest(t *testing.T) {
	const limit = `"generationConfig": {"maxOutputTokens": 9, "candidateCount": 2}`
	for body, want := range map[string]int64{
		`{"model": "g", "request": {"model": "cheap", ` + limit + `}}`: 18,
		`{"model": "g", "request": {}, ` + limit + `}`:                 defaultOutput,
	} {
		call := callTo(t, codeAssistStream, body)
		if call.Maximum.Output != want || call.Maximum.Model != "g" || call.Unmetered != "" {
			t.Errorf("%s: got %+v and %q, want %d of g", body, call.Maximum, call.Unmetered, want)
		}
	}
	if got := callTo(t, generateContent, `{"request": {`+limit+`}}`).Maximum.Output; got != defaultOutput {
		t.Errorf("a wrapper lowers the maximum of Gemini's own API to %d", got)
	}
	searches := callTo(t, codeAssistStream, `{"request": {"tools": [{"googleSearch": {}}]}}`).Maximum
	if searches.Input != contextTokens || searches.ToolCalls == 0 {
		t.Errorf("a call that searches has the maximum %+v", searches)
	}
	for _, body := range []string{`{"model": "g"}`, `{"Request": {}}`, `{"request": [{}]}`} {
		if callTo(t, codeAssistStream, body).Unmetered == "" {
			t.Errorf("%s is taken to be metered", body)
		}
	}
}

func TestOnlyCodeAssistsAccountCallsAreFree(t *testing.T) {
	for path, want := range map[string]Kind{
		"/v1internal:loadCodeAssist":                 Free,
		"/v1internal:countTokens":                    Free,
		"/v1internal:generateContent":                Generation,
		"/v1internal:generateContent:loadCodeAssist": Generation,
		"/v1internal;loadCodeAssist":                 Generation,
		"/v1beta/models/g:loadCodeAssist":            Generation,
	} {
		if got := Route(rules.Request{Method: "POST", Target: path}).Kind; got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
	}
}
