package plan

import "github.com/exeat/exeat/rules"

// Guarded has one of everything that a guard needs to be tried on.
const Guarded = `version: 1
canaries: [AWS_SECRET_ACCESS_KEY]
services:
  api:
    hosts: [api.lab.test]
    allow: [GET /v1/things/**, POST /v1/things, {rule: PUT /v1/once, max_calls: 1}]
    ask: [POST /v1/refunds]
    deny: [ANY /v1/things/secret]
    credential: {placeholder: API_TOKEN, from: {env: API_TOKEN}}
  docs:
    hosts: [docs.lab.test]
    allow: [GET /**]
  registry:
    hosts: [registry.lab.test]
    allow: [GET /**]
    redirects: follow
    credential: {placeholder: REGISTRY_TOKEN, from: {env: REGISTRY_TOKEN}}
flows:
  - {after: [api], to: [docs], then: deny}
tests:
  - {request: GET https://api.lab.test/v1/things/7, expect: allow}
  - {request: DELETE https://api.lab.test/v1/things/7, expect: deny}
  - {request: GET https://api.lab.test/v1/things/secret, expect: deny}
  - {request: GET https://elsewhere.lab.test/, expect: deny}
`

// Wide allows every name, which leaves only the check of addresses.
const Wide = `version: 1
services:
  web: {hosts: ["*"], allow: [GET /**]}
`

// BuiltIn makes the plan for [Guarded] or [Wide].
func BuiltIn(policy string) (*Plan, error) {
	const name = "the built-in policy"
	file, err := rules.Parse(name, []byte(policy))
	if err != nil {
		return nil, err
	}
	source, err := sourceOf(file, name, rules.Options{})
	if err != nil {
		return nil, err
	}
	return Make(source)
}
