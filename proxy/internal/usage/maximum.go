package usage

import (
	"bytes"
	"cmp"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/exeat/exeat/rules"
)

// These stand in for what a request does not state. docs/reference/metering.md lists them.
const (
	// contextTokens is the input of a call that refers to what the provider holds or fetches.
	contextTokens = 1 << 20
	// defaultOutput is the output of a call that states no maximum.
	defaultOutput = 128 << 10
	// toolsTokens is the prompt that a provider adds to explain tools, and builtInToolTokens
	// what it adds for each tool of its own design.
	toolsTokens       = 1 << 10
	builtInToolTokens = 8 << 10
	// imageTokens is the most that one image costs, however few its bytes.
	imageTokens = 48 << 10
	// defaultToolCalls is how often a call may use the provider's tools.
	defaultToolCalls = 20
	// mediaOutput is the most output of one answer that is audio or images.
	mediaOutput = 32 << 10
	// realtimeInput is the context of a speech model.
	realtimeInput = 128 << 10
	// No token of text is shorter than a byte. One of audio takes at least audioBytesPerToken,
	// and a byte that is read aloud makes at most speechTokensPerByte.
	audioBytesPerToken  = 16
	speechTokensPerByte = 4
)

// LooksLikeJSON reports whether an origin might read a request's body as JSON.
func LooksLikeJSON(header http.Header, body []byte) bool {
	start := bytes.TrimLeft(body, padding)
	if len(start) == 0 {
		return false
	}
	contentType := strings.ToLower(strings.Join(header["Content-Type"], ","))
	return start[0] == '{' || start[0] == '[' || strings.Contains(contentType, "json")
}

// ReadUnknown sets the maximum of a call whose body says nothing that can be read. why, if not
// empty, is the reason to take the call for one that cannot be metered.
func (c *Call) ReadUnknown(why string) {
	c.Unmetered = cmp.Or(c.Unmetered, why)
	c.inputMayGrow = true
	c.Maximum = rules.Usage{Model: c.model, Input: contextTokens, Output: defaultOutput}
	c.finishMaximum()
}

// ReadUpload sets the maximum of a call whose body, of the given size, is not JSON.
func (c *Call) ReadUpload(size int64) {
	if c.Kind != Transcription {
		c.ReadUnknown("")
		return
	}
	audioTokens := size / audioBytesPerToken
	c.Maximum = rules.Usage{
		Model:      c.model,
		Input:      audioTokens,
		AudioInput: audioTokens,
		Output:     min(audioTokens, mediaOutput),
	}
	c.finishMaximum()
}

// ReadBody sets the maximum of a call from its body, which is the zero JSON if there is none.
func (c *Call) ReadBody(header http.Header, body rules.JSON) {
	c.read(header, body, contextTokens)
}

// read sets the maximum from a JSON body. earlierTokens is the size of the earlier response that the body
// may continue.
func (c *Call) read(header http.Header, body rules.JSON, earlierTokens int64) {
	outer := newObject(gjson.Parse(body.String()))
	root := c.unwrap(outer)
	found := scanBody(body)
	tools := scanTools(root)
	c.model = cmp.Or(c.model, modelName([]byte(strings.TrimPrefix(outer.text("model"), "models/"))))
	c.background = root.isSet("background")
	c.inputMayGrow = c.background || tools.hosted || found.compacts || root.isSet("fallbacks")
	c.unreportedFees = tools.unreportedFees
	if c.background && tools.hosted {
		c.Unmetered = cmp.Or(c.Unmetered, "a background call with the provider's tools states no maximum")
	}

	size := int64(len(body.String()))
	input := size + tools.promptTokens + found.images*imageTokens
	if root.isSet("previous_response_id") {
		input += earlierTokens
	}
	if found.refers || tools.hosted || refersToStored(root) {
		input += contextTokens
	}
	c.Maximum = rules.Usage{Model: c.model, Premiums: requestedPremiums(header, root, found)}
	switch c.Kind {
	case Embedding:
		c.Maximum.Input = input
	case Search:
		c.Maximum.Input = size
		c.Maximum.ToolCalls = 1
	case Speech:
		c.Maximum.Input = size
		c.Maximum.Output = size * speechTokensPerByte
		c.Maximum.AudioOutput = c.Maximum.Output
	case Realtime:
		c.Maximum.Input = realtimeInput
		c.Maximum.AudioInput = realtimeInput
		c.Maximum.Output = mediaOutput
		c.Maximum.AudioOutput = mediaOutput
	default:
		c.boundGeneration(root, found, tools, input)
	}
	if found.hasAudio && c.Kind != Realtime {
		c.Maximum.AudioInput = size / audioBytesPerToken
	}
	if found.hasLongCache {
		c.Maximum.LongCacheWrite = c.Maximum.Input
	}
	c.finishMaximum()
}

// boundGeneration sets the maximum of a call whose prompt has at most input tokens.
func (c *Call) boundGeneration(root object, found bodyFacts, tools toolFacts, input int64) {
	answers := c.answers(root)
	output := clamp(c.statedOutput(root) * answers)
	if !c.hasPromptList {
		input = min(input, contextTokens)
	}

	// A summary, an advisor and each model to fall back on read the prompt again, and write an answer.
	otherModels := tools.advisors + countFallbacks(root)
	passes := 1 + otherModels
	if found.compacts {
		passes++
	}
	c.Maximum.Input = clamp(input * passes)
	c.Maximum.Output = clamp(output + (passes-1)*max(output, defaultOutput))
	if otherModels > 0 {
		c.Maximum.Model = ""
	}
	c.Maximum.ToolCalls = tools.calls

	media := min(c.Maximum.Output, mediaOutput*answers)
	model := strings.ToLower(c.model)
	if found.wantsAudio || strings.Contains(model, "tts") {
		c.Maximum.AudioOutput = media
	}
	if found.wantsImages || strings.Contains(model, "image") {
		c.Maximum.ImageOutput = media
	}
	if tools.makesImages {
		c.Maximum.Output += mediaOutput
		c.Maximum.ImageOutput += mediaOutput
	}
}

func (c *Call) finishMaximum() {
	c.Maximum.MayWriteCache = c.Kind == Generation
	c.Maximum.Premiums.LongContext = c.Kind == Generation && c.Maximum.Input > rules.LongContextTokens
}

// statedOutput is the most output of one answer. Only a key that the route reads, written as it
// reads it, can bring that below the default. Any spelling can raise it.
func (c *Call) statedOutput(root object) int64 {
	most := int64(0)
	isStated := false
	for _, path := range c.outputKeys {
		for _, value := range root.all(path) {
			most = max(most, amount(value))
		}
		if amount(root.exact(path)) > 0 {
			isStated = true
		}
	}
	if !isStated || c.hasOpaqueQuery {
		most = max(most, defaultOutput)
	}
	for _, thinking := range root.all("generationConfig.thinkingConfig.thinkingBudget") {
		most += amount(thinking)
	}
	return min(most, contextTokens)
}

// answers returns how many answers the call asks for.
func (c *Call) answers(root object) int64 {
	most := int64(1)
	for _, path := range []string{"n", "best_of", "generationConfig.candidateCount"} {
		for _, value := range root.all(path) {
			most = max(most, amount(value))
		}
	}
	if c.hasPromptList {
		most = min(most*countPrompts(root.exact("prompt")), math.MaxInt32)
	}
	return most
}

// countPrompts counts the texts or lists of tokens in a list. A list of numbers is one prompt.
func countPrompts(prompt gjson.Result) int64 {
	count := int64(0)
	if prompt.IsArray() {
		for _, element := range prompt.ForEach {
			if element.Type != gjson.Number {
				count++
			}
		}
	}
	return max(count, 1)
}

// countFallbacks returns how many other models the call may fall back on. A value that is not a list
// leaves the choice of one model to the provider.
func countFallbacks(root object) int64 {
	fallbacks := root.exact("fallbacks")
	if fallbacks.IsArray() {
		return fallbacks.Get("#").Int()
	}
	if root.isSet("fallbacks") {
		return 1
	}
	return 0
}

// refersToStored reports whether the provider adds input that it has kept.
func refersToStored(root object) bool {
	keys := []string{"conversation", "previous_interaction_id", "container", "promptVariables"}
	if slices.ContainsFunc(keys, root.isSet) || root.exact("prompt").IsObject() {
		return true
	}
	// An item of the Responses API needs nothing but its id.
	for _, item := range root.exact("input").ForEach {
		kind := item.Get("type").Str
		isBare := kind == "" && !item.Get("content").Exists()
		isStoredReasoning := kind == "reasoning" && item.Get("encrypted_content").Type != gjson.String
		if (isBare || isStoredReasoning) && item.Get("id").Exists() {
			return true
		}
	}
	return false
}

// requestedPremiums returns the options with a higher price that a request asks for.
func requestedPremiums(header http.Header, root object, found bodyFacts) rules.Premiums {
	tiers := slices.Concat(header["X-Amzn-Bedrock-Service-Tier"], header["X-Amzn-Bedrock-Performanceconfig-Latency"])
	for _, path := range []string{"service_tier", "serviceTier.type", "performanceConfig.latency"} {
		for _, value := range root.all(path) {
			if !value.IsObject() {
				tiers = append(tiers, value.String())
			}
		}
	}
	premiums := rules.Premiums{Fast: found.isFast, Regional: isRegional(root.text("inference_geo"))}
	for _, tier := range tiers {
		priority, other := classifyTier(tier)
		premiums.Priority = premiums.Priority || priority
		premiums.OtherTier = premiums.OtherTier || other
	}
	return premiums
}
