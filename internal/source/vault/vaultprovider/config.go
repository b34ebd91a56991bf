package vaultprovider

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/exeat/exeat/internal/upstream"
)

const (
	// defaultTaskTTL weighs how long leases outlast a killed gateway against how
	// long an outage of Vault they survive.
	defaultTaskTTL = 5 * time.Minute
	// minTaskTTL leaves time to renew, given that Vault counts in seconds.
	minTaskTTL = 2 * time.Second

	serviceAccountToken = "/var/run/secrets/kubernetes.io/serviceaccount/token"
)

// These are the methods of logging in.
const (
	methodToken      = "token"
	methodAppRole    = "approle"
	methodKubernetes = "kubernetes"
	methodJWT        = "jwt"
)

// Config says how the gateway gets its own token, and one for each task. The
// zero value uses VAULT_ADDR and VAULT_TOKEN.
type Config struct {
	// Address, if set, replaces VAULT_ADDR.
	Address string
	// Method is token, approle, kubernetes or jwt.
	Method string
	// Mount is the method's path under auth/, by default its name.
	Mount string
	// Role is the role to log in as; for AppRole, its role ID.
	Role string
	// SecretFile holds the token, secret ID or JWT. Without it a token is taken
	// from VAULT_TOKEN, Kubernetes's from the pod, and others from EXEAT_VAULT_SECRET.
	SecretFile string

	// TokenRole, if set, is the token role that makes each task's token.
	TokenRole string
	// UserAlias gives that token the task's user as its entity alias.
	UserAlias bool
	// TaskTTL is that token's lifetime between renewals, by default five minutes.
	TaskTTL time.Duration

	// Dialer makes the broker's connections: to Vault, and to the endpoints that mint tokens.
	Dialer upstream.Dialer
}

// The client cleans paths, so a dot segment would lead a secret elsewhere.
var (
	vaultName = regexp.MustCompile(`^(\w[\w.@-]*)?$`)
	vaultPath = regexp.MustCompile(`^(\w[\w.@-]*(/|$))*$`)
)

// Check reports a setting that is missing, or would have no effect.
func (c Config) Check() error {
	method := c.withDefaults().Method
	switch {
	case !slices.Contains([]string{methodToken, methodAppRole, methodKubernetes, methodJWT}, method):
		return errors.New("--vault-auth: write token, approle, kubernetes or jwt")
	case method == methodToken && c.Role != "":
		return errors.New("--vault-role has no effect on a login by token; " +
			"pass --vault-auth, or --vault-token-role for the tasks' tokens")
	case method == methodToken && c.Mount != "":
		return errors.New("--vault-mount has no effect on a login by token; pass --vault-auth")
	case method == methodAppRole && c.Role == "":
		return errors.New("--vault-auth approle needs the role ID; pass it as --vault-role")
	case method == methodKubernetes && c.Role == "":
		return errors.New("--vault-auth kubernetes needs a role; pass --vault-role")
	case !vaultPath.MatchString(c.Mount):
		return errors.New("--vault-mount: write the path under auth/, such as kubernetes or clusters/east")
	case !vaultName.MatchString(c.TokenRole):
		return errors.New("--vault-token-role: write the role's name, without a path")
	case c.UserAlias && c.TokenRole == "":
		return errors.New("--vault-user-alias needs a role with allowed_entity_aliases; pass --vault-token-role")
	case c.TaskTTL != 0 && (c.TaskTTL < minTaskTTL || c.TaskTTL%time.Second != 0):
		return errors.New("--vault-task-ttl: write whole seconds, and at least 2s")
	}
	return nil
}

// SecretPath returns the file with the login's secret, which a sandbox must not see, or "".
func (c Config) SecretPath() string {
	if c.Method == methodKubernetes {
		return cmp.Or(c.SecretFile, serviceAccountToken)
	}
	return c.SecretFile
}

func (c Config) withDefaults() Config {
	c.SecretFile = c.SecretPath()
	c.Method = cmp.Or(c.Method, methodToken)
	c.Mount = cmp.Or(c.Mount, c.Method)
	c.TaskTTL = cmp.Or(c.TaskTTL, defaultTaskTTL)
	return c
}
