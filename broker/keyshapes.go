package broker

import "github.com/exeat/exeat/broker/internal/scrub"

// MaskKeyShapes overwrites with X's whatever in text has the shape of a well-known vendor's keys.
func MaskKeyShapes(text string) string { return scrub.Set{}.WithKeys().String(text) }
