package usage

import (
	"bytes"
	"strings"
)

// A node is a position in a JSON value that matters, reached from the root. Nothing is read at any other
// position, since the sandbox controls what is in content, tool input and metadata.
type node struct {
	members map[string]*node
	element *node
	// anyUsage stands for the other members whose keys end in "usage", and anyMember for all others.
	anyUsage, anyMember *node

	field field
	slot  slot  // of a field that belongs to a report
	count count // of a countField, or of an entryField with no labels
	// labels says which count the amount of an entryField adds to.
	labels map[string]count
}

// member returns the node of an object's member, or nil.
func (p *node) member(key []byte) *node {
	if known := p.members[string(key)]; known != nil {
		return known
	}
	if p.anyUsage != nil && (bytes.HasSuffix(key, []byte("usage")) || bytes.HasSuffix(key, []byte("Usage"))) {
		return p.anyUsage
	}
	return p.anyMember
}

// A field is what a node holds.
type field byte

const (
	noField field = iota
	typeField
	idField
	modelField
	textField    // generated text
	countedField // the answer to a request to count tokens
	doneField    // the word in "data: [DONE]"
	errorField   // an object that says why the call failed
	itemTypeField
	searchQueryField
	tierField
	latencyField
	speedField
	regionField

	reportField // a usage object
	countField
	reportModelField
	reportTypeField
	entryField // an object in a report's list, with a label and an amount
	entryLabelField
	entryAmountField
)

// A slot is which of an event's usage objects a node belongs to.
type slot byte

const (
	topSlot      slot = iota
	messageSlot       // Anthropic's message_start
	responseSlot      // OpenAI's Responses and Realtime events, and Gemini's interactions
	// Each of these is added up as it closes, since an event may have many.
	iterationSlot // an entry of Anthropic's usage.iterations
	imageSlot     // OpenAI's image generation tool, which usage leaves out
	extraSlot     // any other usage beside the main one, such as svg_usage
	itemSlot      // the same inside an item of output
	slots
)

// schema is the tree of all positions that are read. It serves all meters, as providers and gateways also
// answer in each other's forms. It never changes.
var schema = newSchema()

func newSchema() *node {
	root := new(node)
	root.mark(typeField, "type", "event_type")
	root.mark(idField, "response.id")
	root.mark(modelField, "model", "message.model", "response.model", "session.model",
		"interaction.model")
	root.mark(countedField, "input_tokens", "inputTokens")
	root.mark(doneField, "#")
	root.mark(errorField, "error")
	root.mark(textField, "delta", "completion", "choices.#.text",
		"delta.text", "delta.thinking", "delta.partial_json", "delta.content", "delta.content.#.text.value",
		"delta.reasoningContent.text", "delta.toolUse.input")
	root.find("choices.#.delta").mark(textField, "content", "refusal", "reasoning", "reasoning_content",
		"audio.transcript", "function_call.arguments", "tool_calls.#.function.arguments", "tool_calls.#.custom.input")
	root.markGemini()
	// Code Assist wraps Gemini's response.
	root.find("response").markGemini()
	root.mark(tierField, "service_tier", "response.service_tier", "interaction.service_tier", "serviceTier.type")
	root.mark(latencyField, "performanceConfig.latency")
	for path, slot := range map[string]slot{
		"usage":                            topSlot,
		"amazon-bedrock-invocationMetrics": topSlot,
		"message.usage":                    messageSlot,
		"response.usage":                   responseSlot,
		"interaction.usage":                responseSlot,
		"usage.iterations.#":               iterationSlot,
		"message.usage.iterations.#":       iterationSlot,
	} {
		root.find(path).markReport(slot)
	}

	for _, response := range []*node{root, root.find("response")} {
		response.markExtras(extraSlot)
		response.find("tool_usage.image_gen").markReport(imageSlot)
	}
	// Gemini counts each step in the interaction's usage too.
	root.mark(noField, "step_usage")
	for _, path := range []string{"output.#", "response.output.#", "item"} {
		root.find(path).markExtras(itemSlot)
		root.find(path).mark(itemTypeField, "type")
	}
	return root
}

// markGemini marks the fields of a response of generateContent.
func (p *node) markGemini() {
	p.mark(modelField, "modelVersion")
	p.mark(textField, "candidates.#.content.parts.#.text")
	p.find("candidates.#.groundingMetadata").mark(searchQueryField, "webSearchQueries.#", "imageSearchQueries.#")
	p.find("usageMetadata").markReport(topSlot)
}

// markExtras has every usage in an object read, whatever tool or model it is named after.
func (p *node) markExtras(s slot) {
	p.anyUsage = new(node)
	p.anyUsage.markReport(s)
	p.find("tool_usage").anyMember = p.anyUsage
}

// countPaths are the numbers in a usage object of any API.
var countPaths = map[count][]string{
	input:    {"input_tokens", "inputTokens", "inputTokenCount"},
	prompt:   {"prompt_tokens", "promptTokenCount", "total_input_tokens"},
	total:    {"total_tokens", "totalTokens", "totalTokenCount"},
	thoughts: {"thoughtsTokenCount", "total_thought_tokens"},
	output: {
		"output_tokens", "completion_tokens", "outputTokens", "outputTokenCount",
		"candidatesTokenCount", "responseTokenCount", "total_output_tokens",
	},
	toolInput:     {"toolUsePromptTokenCount", "total_tool_use_tokens"},
	cacheRead:     {"cache_read_input_tokens", "cacheReadInputTokens", "cacheReadInputTokenCount"},
	cacheCreation: {"cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWriteInputTokenCount"},
	cached: {
		"cached_tokens", "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens",
		"input_token_details.cached_tokens", "cachedContentTokenCount", "total_cached_tokens",
	},
	cacheWritten: {
		"cache_write_tokens", "prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens",
	},
	longCacheWrite: {
		"cache_creation.ephemeral_1h_input_tokens", "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
	},
	audioInput: {
		"prompt_tokens_details.audio_tokens", "input_tokens_details.audio_tokens", "input_token_details.audio_tokens",
	},
	cachedAudio: {"input_token_details.cached_tokens_details.audio_tokens"},
	audioOutput: {
		"completion_tokens_details.audio_tokens", "output_tokens_details.audio_tokens",
		"output_token_details.audio_tokens",
	},
	imageInput:  {"input_tokens_details.image_tokens", "input_token_details.image_tokens"},
	imageOutput: {"output_tokens_details.image_tokens", "completion_tokens_details.image_tokens"},
	toolCalls:   {"server_tool_use.web_search_requests", "num_requests"},
}

// markReport makes p a usage object, with the counts of every provider's API below it.
func (p *node) markReport(s slot) {
	p.field = reportField
	p.slot = s
	*p.find("model") = node{field: reportModelField, slot: s}
	*p.find("type") = node{field: reportTypeField, slot: s}
	for c, paths := range countPaths {
		for _, path := range paths {
			*p.find(path) = node{field: countField, slot: s, count: c}
		}
	}
	if s < iterationSlot {
		p.mark(tierField, "service_tier", "serviceTier", "trafficType")
		p.mark(speedField, "speed")
		p.mark(regionField, "inference_geo")
	}

	// Google's clients may ask for numbers in place of the names of modalities.
	const image, video, audio = "2", "3", "4"
	outputs := map[string]count{
		"audio": audioOutput, audio: audioOutput,
		"image": imageOutput, image: imageOutput,
		"video": imageOutput, video: imageOutput,
	}
	p.markEntries(map[string]count{"audio": audioInput, audio: audioInput},
		"promptTokensDetails", "input_tokens_by_modality")
	p.markEntries(map[string]count{"audio": cachedAudio, audio: cachedAudio},
		"cacheTokensDetails", "cached_tokens_by_modality")
	p.markEntries(outputs, "candidatesTokensDetails", "responseTokensDetails", "output_tokens_by_modality")
	p.markEntries(map[string]count{"1h": longCacheWrite}, "cacheDetails")
	p.markEntries(nil, "grounding_tool_count")
	p.find("grounding_tool_count.#").count = toolCalls
}

// markEntries marks lists in a report that break a count down, as Gemini does by modality.
func (p *node) markEntries(labels map[string]count, lists ...string) {
	for _, list := range lists {
		entry := p.find(list + ".#")
		*entry = node{field: entryField, slot: p.slot, labels: labels}
		entry.mark(entryLabelField, "modality", "ttl")
		entry.mark(entryAmountField, "tokenCount", "tokens", "inputTokens", "count")
	}
}

// mark says that the nodes at paths hold the field f.
func (p *node) mark(f field, paths ...string) {
	for _, path := range paths {
		p.find(path).field = f
	}
}

// find returns the node at a path of keys, with # for every element of an array. It
// makes those that are missing.
func (p *node) find(path string) *node {
	for key := range strings.SplitSeq(path, ".") {
		p = p.child(key)
	}
	return p
}

func (p *node) child(key string) *node {
	if key == "#" {
		if p.element == nil {
			p.element = new(node)
		}
		return p.element
	}
	if p.members == nil {
		p.members = map[string]*node{}
	}
	if p.members[key] == nil {
		p.members[key] = new(node)
	}
	return p.members[key]
}
