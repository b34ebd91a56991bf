//go:build linux && clients

package clients

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

func TestGoGetsAPrivateModuleFromItsCodeHost(t *testing.T) {
	for preset, c := range map[string]struct{ host, project, variable string }{
		"gitlab": {"gitlab.com", "acme/team/widget", "GITLAB_TOKEN"},
		"github": {"github.com", "acme/widget", "GH_TOKEN"},
	} {
		t.Run(preset, func(t *testing.T) {
			l, _ := goLab(t)
			module := c.host + "/" + c.project
			l.Env = append(l.Env, c.variable+"="+registryToken, "GOPRIVATE="+c.host,
				"GOPROXY=https://modules.test,direct")
			l.Write("../seed/go.mod", "module "+module+"\n")
			l.Write("../seed/util/util.go", "package util\n")
			l.Sh(0, `set -e; cd ../seed; git init -qb main; git add .
				git -c user.name=Ada -c user.email=ada@example.com commit -qm first; git tag v1.0.0
				git clone -q --bare . "../served/$1.git"`, c.project)
			backend := &cgi.Handler{
				Path: lab.Need(t, "git"),
				Args: []string{"http-backend"},
				Env:  []string{"GIT_PROJECT_ROOT=" + l.Base + "/served", "GIT_HTTP_EXPORT_ALL=1"},
			}
			l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, password, _ := r.BasicAuth()
				switch {
				case password != registryToken || !strings.HasPrefix(r.URL.Path, "/"+c.project):
					http.NotFound(w, r)
				case r.URL.Query().Has("go-get"):
					const page = `<html><head><meta name="go-import" content="%s git https://%[1]s.git"></head></html>`
					fmt.Fprintf(w, page, module)
				default:
					backend.ServeHTTP(w, r)
				}
			}))
			has(t, l.Run("--allow go --allow "+preset, "go get "+module+"/util"), "added "+module+" v1.0.0")
			nothingRefused(t, l)
		})
	}
}

func TestCurlGetsDiffsFromGitHub(t *testing.T) {
	l := newLab(t)
	l.Env = append(l.Env, "GH_TOKEN="+githubToken)
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "github.com" && strings.Contains(r.URL.Path, "/pull/") {
			http.Redirect(w, r, "https://patch-diff.githubusercontent.com/raw"+r.URL.Path, http.StatusFound)
			return
		}
		fmt.Fprintln(w, r.Host+r.URL.Path, "has a token:", r.Header.Get("Authorization") != "")
	}))
	out := l.Run("--allow github",
		"curl -fsSL 'https://github.com/acme/site/{pull/7,commit/0a1b,compare/main...agent/fix}.{diff,patch}'")
	has(t, out, "/raw/acme/site/pull/7.diff has a token: false", "commit/0a1b.patch", "main...agent/fix.diff")
	nothingRefused(t, l)
}

func TestHfCommands(t *testing.T) {
	l := newLab(t, "hf/bin")
	l.Env = append(l.Env, "HF_TOKEN=hf_"+registryToken)
	const commit = "0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b"
	hub := mockRegistry{
		"huggingface.co/api/agent-harnesses":                 `{"standardEnvVars": [], "harnesses": {}}`,
		"huggingface.co/api/whoami-v2":                       `{"name": "ada", "orgs": [], "auth": {}}`,
		"huggingface.co/api/models":                          `[{"id": "acme/model"}]`,
		"huggingface.co/api/spaces":                          `[{"id": "acme/demo"}]`,
		"huggingface.co/acme/model/resolve/main/config.json": "hello from the hub",
	}
	hub["huggingface.co/acme/model/resolve/"+commit+"/config.json"] = "hello from the hub"
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("ETag", `"0a1b"`)
		hub.ServeHTTP(w, r)
	}))
	out := l.Run("--allow huggingface", `hf version; hf auth whoami; hf models ls; hf spaces ls
		hf download acme/model config.json --local-dir .; cat config.json`)
	has(t, out, "ada", "acme/model", "acme/demo", "hello from the hub")
	nothingRefused(t, l)
}
