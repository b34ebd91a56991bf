package rules

import (
	"regexp"
	"sync"
)

// lazyRegexp compiles at first use, so that no program pays at its start for what its policy lacks.
func lazyRegexp(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
