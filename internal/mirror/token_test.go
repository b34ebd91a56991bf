package mirror

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

func TestHasTokenInPath(t *testing.T) {
	const id = "0a1b2c3d-1111-2222-3333-abcdefabcdef"
	for address, want := range map[string]bool{
		"https://dl.cloudsmith.io/abcdefghijklmnop/acme/repo/python/simple":   true,
		"https://npm-proxy.fury.io/abcdef-ghijklmnopqrs/acme":                 true,
		"https://corp.test/F/feed/auth/" + id + "/npm":                        true,
		"https://corp.test/" + id:                                             true,
		"https://corp.test/00112233445566778899aabb/npm":                      true,
		"https://corp.test/x7Kq2mZp9RtVw4Lb/npm":                              true,
		"https://dl.cloudsmith.io/public/acme/repo/python/simple":             false,
		"https://corp.test/acme/" + id + "/_packaging/" + id + "/npm":         false,
		"https://corp.test/api/v4/projects/12345678901234/packages/npm":       false,
		"https://corp.test/artifactory/api/npm/MyCompanyInternalNpmFeed":      false,
		"https://corp.test/repository/k8s-e2e-py3-dev/manylinux2014_x86_64":   false,
		"https://corp.test/snapshots/20240101T000000Z/rocm6.2.4/python311dev": false,
		"https://acme-111122223333.d.codeartifact.test/npm/main":              false,
	} {
		if got := HasTokenInPath(address); got != want {
			t.Errorf("%s: got %t", address, got)
		}
	}
}

func TestAToolsAnswerWithATokenIsRefused(t *testing.T) {
	const token = "x7Kq2mZp9RtVw4Lb"
	for path, wantErr := range map[string]bool{"go": false, token: true} {
		found, err := refusingTokens(func() (rules.Mirror, error) {
			return rules.Mirror{URLs: []string{"https://a.test", "https://corp.test/" + path}}, nil
		})()
		if (err != nil) != wantErr || (len(found.URLs) == 0) != wantErr {
			t.Errorf("%s: got %v, %v", path, found, err)
		}
		if err != nil && strings.Contains(err.Error(), token) {
			t.Errorf("the error has the token: %v", err)
		}
	}
}
