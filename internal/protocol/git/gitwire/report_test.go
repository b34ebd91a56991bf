package gitwire

import (
	"slices"
	"testing"
)

func joinPackets(payloads ...string) string {
	var data []byte
	for _, payload := range payloads {
		data = appendPacket(data, payload)
	}
	return string(data) + flush
}

var plainReport = joinPackets("unpack ok\n", "ok refs/heads/a\n", "ng refs/heads/b hook declined\n", "ok refs/tags/v1")

var reports = []struct {
	name, response string
	accepted       []string
	isWhole        bool
}{
	{"plain", plainReport, []string{"refs/heads/a", "refs/tags/v1"}, true},
	{
		"split among messages",
		joinPackets("\x02ok refs/heads/b\n", "\x01"+plainReport[:20], "\x01", "\x01"+plainReport[20:]),
		[]string{"refs/heads/a", "refs/tags/v1"}, true,
	},
	{"cut short", plainReport[:40], []string{"refs/heads/a"}, false},
	{"not unpacked", joinPackets("unpack bad object\n", "ng refs/heads/a unpacker error\n"), nil, true},
	{"no report", joinPackets("\x02hello\n"), nil, false},
	{"a page", "<html>", nil, false},
	{"empty", "", nil, false},
}

func TestAReportGivesOnlyTheAcceptedRefs(t *testing.T) {
	for _, r := range reports {
		accepted, isWhole := ReadReport([]byte(r.response))
		if !slices.Equal(accepted, r.accepted) || isWhole != r.isWhole {
			t.Errorf("%s: got %q, %v", r.name, accepted, isWhole)
		}
	}
}

func FuzzReadReport(f *testing.F) {
	for _, r := range reports {
		f.Add([]byte(r.response))
	}
	f.Fuzz(func(t *testing.T, response []byte) {
		accepted, _ := ReadReport(response)
		if slices.ContainsFunc(accepted, func(ref string) bool { return !validRef(ref) }) {
			t.Errorf("got %q", accepted)
		}
	})
}
