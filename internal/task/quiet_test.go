package task

import (
	"testing"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

func TestOnlyAPlainReadOfAListedURLIsQuiet(t *testing.T) {
	rec := recorder{quiet: []string{"https://news.test/today"}}
	for name, c := range map[string]struct {
		change func(*audit.Record)
		want   bool
	}{
		"the listed URL": {func(*audit.Record) {}, true},
		"another path":   {func(r *audit.Record) { r.Path = "/today/more" }, false},
		"another host":   {func(r *audit.Record) { r.Host = "evil.test" }, false},
		"a write":        {func(r *audit.Record) { r.Method = "POST" }, false},
		"a secret":       {func(r *audit.Record) { r.Reason = rules.SecretInRequest }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := audit.Record{Method: "GET", Host: "news.test", Path: "/today", Reason: rules.HostNotAllowed}
			c.change(&r)
			if got := rec.isQuiet(&r); got != c.want {
				t.Errorf("got %t", got)
			}
		})
	}
}
