package plan

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/yamlnode"
)

// removeClientCertificates takes the certificates out of the policy, since the lab reads no key and has no Vault. A
// database that has no other credential gets a password. It returns the names of those services.
func removeClientCertificates(root *yaml.Node) (names []string) {
	for name, service := range members(member(root, "services")) {
		if !remove(service, "client_certificate") {
			continue
		}
		names = append(names, name)
		isSet := func(key string) bool { return member(service, key).Kind != 0 }
		if !slices.ContainsFunc([]string{"credential", "credentials", "preset"}, isSet) {
			// A service that proves no identity may not have these.
			remove(service, "token_paths")
			remove(service, "secret_fields")
		}
		if member(service, "protocol").Value == "postgres" && !isSet("credential") {
			const password = `{"placeholder": "LAB_PASSWORD", "user": "lab", "from": {"env": "LAB_PASSWORD"}}`
			yamlnode.Put(service, "credential", yamlnode.FromJSON(password))
		}
	}
	return names
}
