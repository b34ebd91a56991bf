package ports

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseLocalhost(t *testing.T) {
	for text, want := range map[string]string{
		"5432":        "[5432]",
		"65534-65535": "[65534 65535]",
		"0":           "write a port",
		"65536":       "write a port",
		"9-7":         "write a port",
		"1:2":         "write a port",
		"50-60":       "port 53",
		"2000-3024":   "at most 1024",
	} {
		t.Run(text, func(t *testing.T) {
			if got := fmt.Sprint(ParseLocalhost(text)); !strings.Contains(got, want) {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestParsePublish(t *testing.T) {
	for text, want := range map[string]string{
		"80":              "[{80 80}]",
		"8080:80":         "[{8080 80}]",
		"7-8":             "[{7 7} {8 8}]",
		"8007-8008:7-8":   "[{8007 7} {8008 8}]",
		"8007-8009:7-8":   "3 outside and 2 inside",
		"0.0.0.0:8080:80": "write a port",
	} {
		t.Run(text, func(t *testing.T) {
			if got := fmt.Sprint(ParsePublish(text)); !strings.Contains(got, want) {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func FuzzParsePublish(f *testing.F) {
	f.Add("8007-8008:7-8")
	f.Fuzz(func(t *testing.T, text string) {
		mappings, err := ParsePublish(text)
		if err == nil && (len(mappings) == 0 || len(mappings) > Max || mappings[0].Inside == 0) {
			t.Errorf("%q gave %v", text, mappings)
		}
	})
}
