package toolconfig

import (
	"cmp"
	"net/url"
	"strings"
)

// addNetrcLogins gives each registry that has no login the one that ~/.netrc has for its host. The login goes
// only below the registry's own path.
func (r *reading) addNetrcLogins() {
	if len(r.registries) == 0 {
		return
	}
	path := cmp.Or(r.env["NETRC"], r.absolute("~/.netrc"))
	text := r.text(path)
	for _, address := range r.registries {
		u, err := url.Parse(address)
		if err != nil || r.loginFor(address) != nil {
			continue
		}
		if user, password := netrcLogin(text, u.Hostname()); password != "" {
			r.addBasic(r.placeOf(path), address, user, password)
		}
	}
}

// netrcLogin returns the first entry for a host. It ignores the default entry, which would go to public registries.
func netrcLogin(text, host string) (user, password string) {
	var words []string
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			words = append(words, strings.Fields(line)...)
		}
	}
	isHost := false
	for i := 0; i+1 < len(words); i++ {
		value := strings.Trim(words[i+1], `"`)
		switch key := words[i]; {
		case isHost && (key == "machine" || key == "default" || key == "macdef"):
			return user, password
		case key == "machine":
			isHost = strings.EqualFold(value, host)
		case isHost && key == "login":
			user = value
		case isHost && key == "password":
			password = value
		case key != "login" && key != "password" && key != "account":
			continue
		}
		i++
	}
	return user, password
}
