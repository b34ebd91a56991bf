package sandboxenv

import (
	"path/filepath"
	"slices"

	"github.com/exeat/exeat/rules"
)

// postgresRootsVariable is where libpq and the drivers that imitate it look for roots.
const postgresRootsVariable = "PGSSLROOTCERT"

// AddPostgresRoots points PostgreSQL's clients to the bundle in dir, if the policy has a service with protocol
// postgres and env does not name other roots. The variable is not among [Variables], because it also makes
// sslmode=require verify the server, which would break a database with a private CA under protocol tcp.
func AddPostgresRoots(env map[string]string, policy *rules.Policy, dir string) {
	isPostgres := func(s *rules.Service) bool { return s.Protocol() == rules.Postgres }
	if _, isSet := env[postgresRootsVariable]; !isSet && slices.ContainsFunc(policy.Services(), isPostgres) {
		env[postgresRootsVariable] = filepath.Join(dir, BundleFile)
	}
}
