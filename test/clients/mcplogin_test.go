//go:build linux && clients

package clients

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/exeat/exeat/test/lab"
)

// oauthClient is an MCP client that logs in by the SDK's flow, and keeps what it gets in its working directory.
const oauthClient = `import fs from "node:fs"
import http from "node:http"
import {Client} from "SDK/dist/esm/client/index.js"
import {UnauthorizedError} from "SDK/dist/esm/client/auth.js"
import {StreamableHTTPClientTransport} from "SDK/dist/esm/client/streamableHttp.js"

const kept = fs.existsSync("kept.json") ? JSON.parse(fs.readFileSync("kept.json")) : {}
const keep = key => value => { kept[key] = value; fs.writeFileSync("kept.json", JSON.stringify(kept)) }
const server = http.createServer()
await new Promise(resolve => server.listen(0, "localhost", resolve))
const code = new Promise(resolve => server.on("request", (request, response) => {
	response.end("<script>a page of the sandbox's</script>")
	resolve(new URL(request.url, "http://localhost").searchParams.get("code"))
}))
const redirectUrl = "http://localhost:" + server.address().port + "/callback"
const authProvider = {
	redirectUrl,
	clientMetadata: {client_name: "lab", redirect_uris: [redirectUrl]},
	clientInformation: () => kept.client, saveClientInformation: keep("client"),
	tokens: () => kept.tokens, saveTokens: keep("tokens"),
	codeVerifier: () => kept.verifier, saveCodeVerifier: keep("verifier"),
	invalidateCredentials: () => keep("tokens")(undefined),
	redirectToAuthorization: url => console.log("open " + url),
}
const newTransport = () => new StreamableHTTPClientTransport(new URL("https://tracker.example.com/mcp"), {authProvider})
const client = new Client({name: "lab", version: "1"})
const first = newTransport()
await client.connect(first).catch(async error => {
	if (!(error instanceof UnauthorizedError)) throw error
	if (!process.stdin.isTTY) process.exit(3)
	await first.finishAuth(await code)
	await client.connect(newTransport())
})
console.log("the tool says:", (await client.callTool({name: "whoami"})).content[0].text)
process.exit(0)
`

// trackerLab serves an MCP server behind OAuth, whose tool repeats the token that it was called with.
func trackerLab(t *testing.T, dirs ...string) (*lab.Lab, *oauthServer) {
	t.Helper()
	l := newLab(t, dirs...)
	server := mcp.NewServer(&mcp.Implementation{Name: "tracker", Version: "1"}, nil)
	whoami := func(_ context.Context, r *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		text := r.Extra.Header.Get("Authorization")
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
	}
	mcp.AddTool(server, &mcp.Tool{Name: "whoami"}, whoami)
	provider := new(oauthServer)
	l.Handle(provider.protect(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)))

	guide := l.Read(filepath.Join(lab.Root(), "docs", "guides", "logins.md"))
	_, guide, _ = strings.Cut(guide, "```yaml\n")
	policy, _, _ := strings.Cut(guide, "```")
	l.Write("../tracker.yaml", policy)
	return l, provider
}

func TestARemoteMCPServersLogin(t *testing.T) {
	l, provider := trackerLab(t, "node-runtime/bin", "mcp/node_modules/.bin")
	sdk := filepath.Join(toolsDir, "mcp", "node_modules", "@modelcontextprotocol", "sdk")
	for _, project := range []string{".", "../other"} {
		l.Write(project+"/client.mjs", strings.ReplaceAll(oauthClient, "SDK", sdk))
	}
	const command = "exeat run --policy ../tracker.yaml -- node client.mjs"
	const works = "the tool says: Bearer XXXXXXXX"
	term := openTerminal(t, l)
	logIn := func() {
		t.Helper()
		term.start(command)
		browser := term.startBrowser()
		term.approveLogin("log in to tracker")
		browser.Finish()
		has(t, browser.Output(), "Exeat has passed the login")
		lab.Lacks(t, browser.Output(), "<script>")
		term.await(works, "logged in to tracker")
		term.awaitExit()
	}
	logIn()
	has(t, l.Sh(0, command), works)
	provider.check(t, 1)

	t.Log("Another project registers a client of its own, and gets the stored login.")
	term.start("(cd ../other; " + command + ")")
	term.startBrowser()
	term.await(works, "got the stored login to tracker")
	term.awaitExit()
	provider.check(t, 1)

	t.Log("Each project refreshes with the placeholders that it has kept.")
	for _, project := range []string{".", "../other"} {
		provider.update(func() { provider.access = "" })
		has(t, l.Sh(0, "cd "+project+"; "+command), works)
	}
	provider.check(t, 3)
	nothingRefused(t, l)

	t.Log("The provider ends the login.")
	provider.update(func() {
		provider.access = ""
		provider.refresh = ""
	})
	has(t, l.Sh(3, command), "login tracker has ended", "to log in again")
	logIn()
	has(t, l.Sh(0, "cd ../other; "+command), works)
	provider.check(t, 4)

	has(t, l.Sh(0, "exeat logout tracker"), "forgot login tracker, and revoked it")
	provider.update(func() {
		if provider.refresh != "" {
			t.Error("the refresh token is still valid")
		}
	})
	has(t, l.Sh(3, command), "you are not logged in to tracker")
	l.Sh(1, `grep -r "$1" "$2"`, realToken, l.Base)
}

// The profile adds the services for a server in the user's settings, so there is no policy.
func TestClaudeCodeLogsInToAnMCPServerOfTheUsers(t *testing.T) {
	l, provider := trackerLab(t, "node-runtime/bin", "agents/node_modules/.bin")
	l.Env = append(l.Env, "ANTHROPIC_API_KEY="+madeUpModelKey)
	l.Write(l.Home+"/.claude.json", `{"mcpServers": {"tracker": {"type": "http", "url": "`+oauthOrigin+`/mcp"}}}`)
	term := openTerminal(t, l)
	term.start("exeat claude -- mcp login tracker")
	browser := term.startBrowser()
	term.approveLogin("log in to tracker.example.com")
	browser.Finish()
	has(t, browser.Output(), "Exeat has passed the login")
	term.await("logged in to tracker.example.com")
	term.awaitExit()

	has(t, l.Sh(0, "exeat claude -- mcp list"), "Connected")
	provider.check(t, 1)
	// Only a refresh makes a token valid again. Claude Code makes one or more.
	provider.update(func() { provider.access = "" })
	has(t, l.Sh(0, "exeat claude -- mcp list"), "Connected")
	provider.update(func() {
		if provider.reused {
			t.Error("a refresh token was spent twice")
		}
	})
	l.Sh(1, `grep -r "$1" "$2"`, realToken, l.Base)
}
