package rules

import "testing"

// The lists are those of the providers' SDKs.
func TestToolsThatNeedNoNetworkPass(t *testing.T) {
	const messages = "POST https://api.anthropic.com/v1/messages | json: "
	var anthropic []string
	for _, kind := range []string{
		"custom", "bash_20250124", "text_editor_20250728", "computer_20251124", "computer_toolset_20260801",
		"browser_toolset_20260801", "memory_20250818", "advisor_20260301", "tool_search_tool_bm25",
		"tool_search_tool_regex_20251119", "wait_20261101",
	} {
		anthropic = append(anthropic,
			messages+"{tools: [{type: "+kind+"}]}",
			messages+"{messages: [{content: [{tool: {definition: {type: "+kind+"}}}]}]}")
	}
	expectOf(t, "preset: anthropic", "allow", anthropic...)

	for _, tool := range []string{
		"function", "custom", "namespace", "tool_search", "apply_patch", "local_shell", "shell", "computer",
		"shell, environment: {type: local}", "computer_use_preview, environment: browser", "file_search",
		"image_generation", "programmatic_tool_calling", "clock", "video_read, execution: client",
	} {
		expectOf(t, "preset: openai", "allow", responsesWith(tool)...)
	}
}

func TestToolsThatReachTheNetworkAtOpenAIAreRefusedInEitherPlace(t *testing.T) {
	for _, tool := range []string{
		"web_search", "web_search_preview", "mcp", "code_interpreter", "unheard_of",
		"shell, environment: {type: container_auto}", "shell, environment: {type: container_reference}",
		"image_generation, input_image_mask: {image_url: 'https://a.example'}",
	} {
		expectOf(t, "preset: openai", "denied_by_rule", responsesWith(tool)...)
	}
}

// responsesWith returns a request that lists a tool, and one that adds it in an input item.
func responsesWith(tool string) []string {
	const responses = "POST https://api.openai.com/v1/responses | json: "
	return []string{
		responses + "{tools: [{type: " + tool + "}]}",
		responses + "{input: [{type: additional_tools, tools: [{type: function}, {type: " + tool + "}]}]}",
	}
}
