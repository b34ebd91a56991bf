package usage

import (
	"cmp"
	"slices"
)

// codeAssistMethod returns the method in a path of Code Assist, which serves Gemini to a Google login:
// /v1internal:METHOD. It returns "" for any other path. That API wraps Gemini's request in "request",
// beside the model's name, and Gemini's response in "response".
func codeAssistMethod(words []string) string {
	if len(words) != 2 || words[0] != "v1internal" {
		return ""
	}
	return words[1]
}

// isCodeAssistAccountCall reports whether a path is that of a call about the account, which runs no model.
func isCodeAssistAccountCall(words []string) bool {
	methods := []string{
		"loadcodeassist", "onboarduser", "retrieveuserquota", "listexperiments", "fetchadmincontrols",
		"recordcodeassistmetrics",
	}
	return slices.Contains(methods, codeAssistMethod(words))
}

// unwrap returns the object in a body that states what the call may use.
func (c *Call) unwrap(body object) object {
	if !c.isWrapped {
		return body
	}
	request := body.exact("request")
	if !request.IsObject() || len(body.all("request")) != 1 {
		c.Unmetered = cmp.Or(c.Unmetered, `its body does not have exactly one "request"`)
	}
	return newObject(request)
}
