package usage

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/rules"
)

// A Call is what a request says about its own cost.
type Call struct {
	Kind Kind
	// Maximum is the most that the call may use. It is zero until the body has been read.
	Maximum rules.Usage
	// Unmetered, if not empty, says why the call may use more than Maximum and never report it.
	// It quotes nothing of the request.
	Unmetered string

	// model stands in for the name that a response leaves out.
	model string
	// outputKeys are where the body may state its maximum of output.
	outputKeys []string
	// hasPromptList marks the old completions API, which answers each prompt of a list.
	hasPromptList bool
	// isWrapped marks a call to Code Assist, whose body holds the request proper.
	isWrapped bool
	// hasOpaqueQuery marks a query that might set what the body states, as Google's APIs allow.
	hasOpaqueQuery bool
	// background says that a plain response may come before the work is done.
	background bool
	// masksFields says that the request picks the fields of its response, and so can hide part of the usage.
	masksFields bool
	// inputMayGrow says that the provider may read more than the first usage reports.
	inputMayGrow bool
	// implicit marks a message that may or may not set off a response.
	implicit bool
	// unreportedFees counts the tool calls that are billed even if the response shows none.
	unreportedFees int64
}

// A Kind is what a route does.
type Kind int

// The kinds. A route that is not known is taken to generate.
const (
	Generation Kind = iota
	// Embedding has input only.
	Embedding
	// Speech turns its input into audio.
	Speech
	// Transcription turns an upload of audio into text.
	Transcription
	// Search is a hosted tool that is called directly.
	Search
	// Realtime holds a spoken conversation, whose state the provider keeps.
	Realtime
	// Free runs no model, or none that is billed.
	Free
	// Retrieval fetches or cancels a stored response, whose usage is that of the call which made it.
	Retrieval
)

// Costs reports whether the call needs a reservation.
func (c *Call) Costs() bool { return c.Kind != Free && c.Kind != Retrieval }

var (
	geminiOutputKeys = []string{
		"generationConfig.maxOutputTokens", "generationConfig.max_output_tokens",
		"generation_config.maxOutputTokens", "generation_config.max_output_tokens",
	}
	anyOutputKeys = slices.Concat(geminiOutputKeys, []string{
		"max_tokens", "max_completion_tokens", "max_output_tokens", "max_tokens_to_sample", "max_gen_len",
		"inferenceConfig.maxTokens", "inferenceConfig.max_new_tokens", "textGenerationConfig.maxTokenCount",
	})
)

// Route returns what the method and the path of a request say. [Call.ReadBody] adds the rest.
func Route(r rules.Request) *Call {
	rawPath, query, _ := strings.Cut(r.Target, "?")
	path, err := url.PathUnescape(rawPath)
	if err != nil {
		path = rawPath
	}
	words := wordsOf(path)
	last := ""
	if len(words) > 0 {
		last = words[len(words)-1]
	}
	call := &Call{outputKeys: anyOutputKeys, hasOpaqueQuery: isOpaqueQuery(query), masksFields: masksFields(r, query)}
	// Servers differ on where any other path leads, so such a call cannot be assumed to be cheap.
	isPlain := isPlainPath(rawPath)
	if isPlain {
		call.model = modelInPath(path)
	}

	switch {
	case onlyReads(r):
		call.Kind = Free
		parents := words[:max(len(words)-1, 0)]
		if isPlain && hasAny(parents, "responses", "interactions", "completions", "threads", "batches") {
			call.Kind = Retrieval
		}
		return call
	case isPlain && cancelsResponse(words):
		call.Kind = Retrieval
		return call
	case isPlain && isFreeRoute(last, words):
		call.Kind = Free
		return call
	}
	isKnown := call.applyRoute(last, words)
	if !isPlain {
		call.Kind = Generation
	}
	if !isKnown || !isPlain {
		call.Unmetered = unmeteredRoute(words)
	}
	if !isPlain {
		for _, reading := range rules.Readings(rawPath) {
			call.Unmetered = cmp.Or(call.Unmetered, unmeteredRoute(wordsOf(reading)))
		}
	}
	return call
}

func wordsOf(path string) []string {
	return strings.FieldsFunc(strings.ToLower(path), func(c rune) bool { return strings.ContainsRune(`/\:;#`, c) })
}

// applyRoute sets the kind and the output keys that a path's last word implies. It reports whether the
// word is that of a call which reports its usage.
func (c *Call) applyRoute(last string, words []string) bool {
	switch last {
	case "messages":
		c.outputKeys = []string{"max_tokens"}
	case "completions":
		c.outputKeys = []string{"max_tokens", "max_completion_tokens"}
		c.hasPromptList = !slices.Contains(words, "chat")
	case "responses", "compact":
		c.outputKeys = []string{"max_output_tokens"}
	case "generatecontent", "streamgeneratecontent", "interactions":
		c.outputKeys = geminiOutputKeys
		c.isWrapped = codeAssistMethod(words) != ""
	case "converse", "converse-stream":
		c.outputKeys = []string{"inferenceConfig.maxTokens"}
	case "embeddings", "embedcontent", "batchembedcontents":
		c.Kind = Embedding
	case "speech":
		c.Kind = Speech
	case "transcriptions", "translations":
		c.Kind = Transcription
	case "search":
		c.Kind = Search
	case "realtime":
		c.Kind = Realtime
	default:
		return false
	}
	return true
}

func onlyReads(r rules.Request) bool {
	methods := []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodDelete}
	return slices.Contains(methods, r.Method) && !r.WebSocket && !r.HasBody && len(r.OtherMethods()) == 0
}

func isPlainPath(path string) bool {
	// Bedrock's clients escape the colon in a model's name.
	path = strings.ReplaceAll(path, "%3A", ":")
	return !strings.ContainsAny(path, `%;\#`) && !strings.Contains(path, "/.") && !strings.Contains(path, "//")
}

// cancelsResponse reports whether a path ends in responses/ID/cancel. Its answer repeats the response's usage.
func cancelsResponse(words []string) bool {
	n := len(words)
	return n >= 3 && words[n-3] == "responses" && words[n-1] == "cancel"
}

// isFreeRoute reports whether a path is that of a call which is not billed.
func isFreeRoute(last string, words []string) bool {
	switch last {
	case "count_tokens", "count-tokens", "counttokens", "input_tokens", "moderations", "cancel", "conversations":
		return true
	// Local servers have these.
	case "tokenize", "detokenize", "show":
		return true
	case "files", "uploads":
		return !slices.Contains(words, "vector_stores")
	case "parts", "complete":
		return slices.Contains(words, "uploads")
	case "items":
		return slices.Contains(words, "conversations")
	}
	return isCodeAssistAccountCall(words)
}

// unmeteredRoute returns why the responses of a route do not report their cost, or "" if they do.
func unmeteredRoute(words []string) string {
	switch {
	case hasAny(words, "batches", "batchgeneratecontent", "asyncbatchembedcontent", "batchpredictionjobs",
		"model-invocation-job", "async-invoke"):
		return "a batch is billed after its response"
	case hasAny(words, "fine_tuning", "tunedmodels", "tuningjobs", "model-customization-jobs"):
		return "training is billed after its response"
	// Azure's deployments are models, and come after "openai". Anthropic's start sessions.
	case hasAny(words, "runs", "sessions", "calls", "dreams"), hasAny(words, "deployments") && !hasAny(words, "openai"):
		return "a run or a session goes on at the provider after its response"
	case hasAny(words, "videos", "predictlongrunning"):
		return "a video is billed by its length"
	case hasAny(words, "cachedcontents", "containers", "vector_stores", "filesearchstores"):
		return "caches, containers and stores are billed by time"
	case slices.ContainsFunc(words, func(word string) bool { return strings.Contains(word, ".bidigenerate") }):
		return "a live session does not say where its calls begin"
	}
	return ""
}

func hasAny(words []string, wanted ...string) bool {
	return slices.ContainsFunc(wanted, func(word string) bool { return slices.Contains(words, word) })
}

// modelInPath returns the name in a path of Google's, Bedrock's or Azure's, or nothing.
func modelInPath(path string) string {
	for _, marker := range []string{"/models/", "/deployments/", "/model/"} {
		_, rest, found := strings.Cut(path, marker)
		if !found {
			continue
		}
		name, _, _ := strings.Cut(rest, "/")
		if marker == "/models/" {
			name, _, _ = strings.Cut(name, ":")
		}
		return modelName([]byte(name))
	}
	return ""
}

// masksFields reports whether a request asks for one of Google's partial responses.
func masksFields(r rules.Request, query string) bool {
	for name := range r.Header {
		if looseKey(name) == "xgoogfieldmask" {
			return true
		}
	}
	for pair := range strings.FieldsFuncSeq(query, func(c rune) bool { return c == '&' || c == ';' }) {
		rawKey, _, _ := strings.Cut(pair, "=")
		key, err := url.QueryUnescape(rawKey)
		if err != nil || slices.Contains([]string{"fields", "fieldmask"}, looseKey(strings.TrimLeft(key, "$"))) {
			return true
		}
	}
	return false
}

// isOpaqueQuery reports whether a query has a parameter that might override what the body states.
func isOpaqueQuery(query string) bool {
	values, err := url.ParseQuery(query)
	for key := range values {
		if !slices.Contains([]string{"alt", "$alt", "api-version", "beta", "key"}, key) {
			return true
		}
	}
	return err != nil
}
