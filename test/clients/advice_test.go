//go:build linux && clients

package clients

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"regexp"
	"testing"
)

// adviceIn returns the first flag in a summary that matches a pattern.
func adviceIn(t *testing.T, summary, pattern string) string {
	t.Helper()
	flag := regexp.MustCompile(pattern).FindString(summary)
	if flag == "" {
		t.Fatalf("no %s in:\n%s", pattern, summary)
	}
	return flag
}

func TestTheAdviceForAnUnpackedJDKWorks(t *testing.T) {
	l := newLab(t)
	l.Write("Get.java", javaGet)
	l.Sh(0, `cp -rL "$1" jdk 2>/dev/null || test -x jdk/bin/java`, toolsDir+"/openjdk/lib/jvm")
	const script = "jdk/bin/java Get.java https://api.test/ 2>/dev/null || true"
	out := l.Run("--allow api.test", script)
	has(t, out, "client_tls")
	has(t, l.Run("--allow api.test "+adviceIn(t, out, `--env \S+`), script), "hello from api.test")
}

func TestTheAdviceForChromiumOpensAnotherPort(t *testing.T) {
	l := newLab(t, "chromium/bin")
	server := &http.Server{
		Handler:   http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello from 8443") }),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{l.Certificate("api.test")}},
	}
	listener := l.Listen(8443)
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
	const script = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking " +
		"--disable-component-update --dump-dom https://api.test:8443/ 2>/dev/null"
	out := l.Run("", script)
	out = l.Run(adviceIn(t, out, `--allow api\.test\S*`), script)
	has(t, out, "hello from 8443")
	if regexp.MustCompile(`_8443|look-up of api`).MatchString(out) {
		t.Error(out)
	}
}
