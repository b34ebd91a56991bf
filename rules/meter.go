package rules

// A Meter says how to read a model's usage from a service's responses.
type Meter string

// The meters, spelt as in a policy.
const (
	AnthropicMeter Meter = "anthropic"
	OpenAIMeter    Meter = "openai"
)

// A Usage is so many tokens of one model. No token is in two of its counts.
type Usage struct {
	// Model is the origin's own text, and empty if it has not named one.
	Model string `json:"model,omitempty"`
	// Input is what was neither read from a cache nor written to one.
	Input      int64 `json:"input,omitempty"`
	CacheRead  int64 `json:"cache_read,omitempty"`
	CacheWrite int64 `json:"cache_write,omitempty"`
	Output     int64 `json:"output,omitempty"`
}

// Tokens is what counts against model_tokens.
func (u Usage) Tokens() int64 { return u.Input + u.CacheRead + u.CacheWrite + u.Output }

// Meter returns the service's meter, which is empty if it has none.
func (s *Service) Meter() Meter {
	if s == nil {
		return ""
	}
	return s.meter
}
