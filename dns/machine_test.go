package dns

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/exeat/exeat/rules"
)

func allowing(t *testing.T, allow ...string) *rules.Policy {
	t.Helper()
	policy, err := new(rules.File).Bind(rules.Options{Allow: allow})
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func hostNamed(t *testing.T, name string) rules.Host {
	t.Helper()
	host, err := rules.ParseHost(name)
	if err != nil {
		t.Fatal(err)
	}
	return host
}

func TestQualify(t *testing.T) {
	m := &Machine{search: []string{"corp.test", ".", "test."}}
	for _, c := range []struct {
		allow      []string
		name, want string
	}{
		{[]string{"api.test"}, "api", "api.test"},
		{[]string{"api.test"}, "other", "other"},
		{[]string{"api.test", "api.corp.test"}, "api", "api.corp.test"},
		{[]string{"api.test", "*.corp.test"}, "api", "api.test"},
		{[]string{"api.test", "api:443"}, "api", "api"},
		{[]string{"api.test", "*"}, "api", "api.test"},
		{[]string{"*"}, "api", "api"},
		{[]string{"*.corp.test"}, "api", "api.corp.test"},
		{[]string{"*.corp.test"}, "refused.example", "refused.example"},
		{[]string{"*.corp.test"}, "localhost", "localhost"},
		{[]string{"db.eu.test"}, "db.eu", "db.eu.test"},
		{[]string{"db.eu.test", "*"}, "db.eu", "db.eu.test"},
		{[]string{"*.corp.test", "*"}, "public.example", "public.example"},
		{[]string{"10.0.0.1.test"}, "10.0.0.1", "10.0.0.1"},
	} {
		if got := m.Qualify(allowing(t, c.allow...), hostNamed(t, c.name)); got.String() != c.want {
			t.Errorf("%s with %q is %s, want %s", c.name, c.allow, got, c.want)
		}
	}
}

func TestAShortNameDoesNotReachAClosedHost(t *testing.T) {
	file, err := rules.Parse("policy.yaml", []byte(`version: 1
services:
  web: {hosts: ["*"], allow: [GET /**]}
  closed: {hosts: [vault.test, db.eu.test, "*.corp.test"]}
`))
	if err != nil {
		t.Fatal(err)
	}
	policy, err := file.Bind(rules.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		search, name string
		isAllowed    bool
	}{
		{"test", "wiki", true},
		{"test", "vault", false},
		{"test", "db.eu", false},
		{"corp.test", "wiki", false},
		{"corp.test", "public.example", true},
	} {
		full := (&Machine{search: []string{c.search}}).Qualify(policy, hostNamed(t, c.name))
		if policy.Resolve(full).Allowed() != c.isAllowed {
			t.Errorf("%+v became %s", c, full)
		}
	}
}

func TestFindLocalNames(t *testing.T) {
	local := findLocalNames(`
127.0.0.1 Shop.dev.test both.test # comment.test
::1	shop.dev.test
0.0.0.0 blocked.test
10.0.0.7 mine.test
10.0.0.8 remote.test both.test
nonsense broken.test
`, "desk.corp.test", []netip.Addr{netip.MustParseAddr("10.0.0.7")})
	got := map[string][]netip.Addr{}
	for host, addresses := range local {
		got[host.String()] = addresses
	}
	const want = "map[blocked.test:[0.0.0.0] desk:[127.0.0.1 10.0.0.7] desk.corp.test:[127.0.0.1 10.0.0.7] " +
		"mine.test:[10.0.0.7] shop.dev.test:[127.0.0.1 ::1]]"
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestAChangeOfTheHostsFileApplies(t *testing.T) {
	m := &Machine{hostsPath: filepath.Join(t.TempDir(), "hosts")}
	host := hostNamed(t, "shop.test")
	if got := m.loopbackFor(host, rules.Verdict{}); got != nil {
		t.Errorf("without a file: %v", got)
	}
	if err := os.WriteFile(m.hostsPath, []byte("127.0.0.2 shop.test\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(m.loopbackFor(host, rules.Verdict{})); got != "[127.0.0.2]" {
		t.Errorf("with an entry: %s", got)
	}
}
