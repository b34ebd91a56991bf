//go:build linux && clients

package clients

import (
	"fmt"
	"net/url"
	"time"
)

// subscriber is the account that logs in.
const subscriber = "ada@example.com"

// A vendor is what differs between the providers of subscriptions. Addresses are a host and a path.
type vendor struct {
	clientID            string
	hasClientSecret     bool
	tokenURL, revokeURL string
	// rotates says that a refresh token works only once.
	rotates bool
	// tokenReply returns the tokens of a reply, and what comes with them.
	tokenReply func(expiry time.Time, newToken func(prefix string) string) map[string]any
	// apiHosts want an access token, except on openRoutes. Without one they answer unauthorized.
	apiHosts      []string
	unauthorized  string
	openRoutes    map[string]func(*mockLogin) string
	accountRoutes map[string]string
}

func emptyObject(*mockLogin) string { return "{}" }

var anthropicVendor = &vendor{
	clientID:  "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
	tokenURL:  "platform.claude.com/v1/oauth/token",
	revokeURL: "platform.claude.com/v1/oauth/token/revoke",
	rotates:   true,
	tokenReply: func(_ time.Time, newToken func(string) string) map[string]any {
		return map[string]any{
			"access_token":  newToken("sk-ant-oat01-"),
			"refresh_token": newToken("sk-ant-ort01-"),
			"scope":         "user:file_upload user:inference user:mcp_servers user:profile user:sessions:claude_code",
			"account":       map[string]string{"uuid": "account-1", "email_address": subscriber},
			"organization":  map[string]string{"uuid": "organization-1"},
		}
	},
	apiHosts:     []string{"api.anthropic.com"},
	unauthorized: `{"type":"error","error":{"type":"authentication_error","message":"OAuth token has expired."}}`,
	openRoutes: map[string]func(*mockLogin) string{
		"api.anthropic.com/api/hello":        emptyObject,
		"platform.claude.com/v1/oauth/hello": emptyObject,
	},
	accountRoutes: map[string]string{
		"api.anthropic.com/api/oauth/profile": `{"account":{"uuid":"account-1","email":"` + subscriber + `"},` +
			`"organization":{"uuid":"organization-1","organization_type":"claude_max",` +
			`"rate_limit_tier":"default_claude_max_5x","billing_type":"stripe_subscription"}}`,
		"api.anthropic.com/api/oauth/claude_cli/roles": `{"organization_role":"admin","organization_name":"Ada"}`,
	},
}

const (
	codexClientID  = "app_EMoamEEZ73f0CkXaXp7hrann"
	chatGPTAccount = "account-1"
	deviceUserCode = "WXYZ-1234"
)

var openAIVendor = &vendor{
	clientID:  codexClientID,
	tokenURL:  "auth.openai.com/oauth/token",
	revokeURL: "auth.openai.com/oauth/revoke",
	rotates:   true,
	tokenReply: func(expiry time.Time, newToken func(string) string) map[string]any {
		start := unsignedJWT(fmt.Sprintf(`{"email":%q,"exp":%d,"https://api.openai.com/auth":`+
			`{"chatgpt_account_id":%q,"chatgpt_user_id":"user-1","chatgpt_plan_type":"plus"}}`,
			subscriber, expiry.Unix(), chatGPTAccount))
		return map[string]any{
			"id_token":      newToken(start),
			"access_token":  newToken(start),
			"refresh_token": newToken("rt_"),
			"scope":         "openid profile email offline_access",
		}
	},
	apiHosts:     []string{"chatgpt.com"},
	unauthorized: `{"error":{"code":"token_expired","message":"Provided authentication token is expired."}}`,
	openRoutes: map[string]func(*mockLogin) string{
		"auth.openai.com/api/accounts/deviceauth/usercode": func(*mockLogin) string {
			return `{"device_auth_id":"device-1","user_code":"` + deviceUserCode + `","interval":"1"}`
		},
		"auth.openai.com/api/accounts/deviceauth/token": authorizeDevice,
	},
	accountRoutes: map[string]string{
		"chatgpt.com/backend-api/wham/accounts/check": `{"accounts":[{"id":"` + chatGPTAccount + `",` +
			`"workspace_backend_origin":"https://chatgpt.com","account_routing_override":"NO_CONSTRAINT"}]}`,
		"chatgpt.com/backend-api/wham/usage": `{"plan_type":"plus"}`,
	},
}

// authorizeDevice answers Codex's poll as if the user had entered the code. OpenAI picks the verifier itself.
func authorizeDevice(m *mockLogin) string {
	const verifier = "the-verifier-that-the-vendor-picked"
	code := m.authorize(url.Values{
		"client_id":             {codexClientID},
		"code_challenge_method": {"S256"},
		"code_challenge":        {pkceChallenge(verifier)},
		"redirect_uri":          {"https://auth.openai.com/deviceauth/callback"},
	})
	return fmt.Sprintf(`{"authorization_code":%q,"code_challenge":%q,"code_verifier":%q}`,
		code, pkceChallenge(verifier), verifier)
}

const googleScope = "openid https://www.googleapis.com/auth/cloud-platform " +
	"https://www.googleapis.com/auth/userinfo.email https://www.googleapis.com/auth/userinfo.profile"

var googleVendor = &vendor{
	clientID:        "681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com",
	hasClientSecret: true,
	tokenURL:        "oauth2.googleapis.com/token",
	revokeURL:       "oauth2.googleapis.com/revoke",
	tokenReply: func(expiry time.Time, newToken func(string) string) map[string]any {
		return map[string]any{
			"id_token":      newToken(unsignedJWT(fmt.Sprintf(`{"email":%q,"exp":%d}`, subscriber, expiry.Unix()))),
			"access_token":  newToken("ya29."),
			"refresh_token": newToken("1//"),
			"scope":         googleScope,
		}
	},
	apiHosts:     []string{"cloudcode-pa.googleapis.com", "oauth2.googleapis.com"},
	unauthorized: `{"error":{"code":401,"status":"UNAUTHENTICATED","message":"Invalid authentication credentials."}}`,
	accountRoutes: map[string]string{
		"oauth2.googleapis.com/tokeninfo": `{"scope":"` + googleScope + `","expires_in":3600}`,
		"cloudcode-pa.googleapis.com/v1internal:loadCodeAssist": `{"currentTier":{"id":"standard-tier"},` +
			`"cloudaicompanionProject":"project-1"}`,
		"cloudcode-pa.googleapis.com/v1internal:retrieveUserQuota":  `{"buckets":[]}`,
		"cloudcode-pa.googleapis.com/v1internal:listExperiments":    "{}",
		"cloudcode-pa.googleapis.com/v1internal:fetchAdminControls": "{}",
	},
}
