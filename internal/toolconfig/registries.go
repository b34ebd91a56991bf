package toolconfig

import (
	"cmp"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/preloaded"
	"github.com/exeat/exeat/rules/credentials"
)

// This file matches the user's logins with the user's registries.

// nowhere replaces a registry that the sandbox cannot use. Without it a tool would ask the public registry
// for private names, which anyone can publish there.
const nowhere = "https://left-out.invalid"

// A login is a secret, and the URLs to which the user's settings send it.
type login struct {
	place string
	// prefix is a host and a path, with no scheme and no final slash.
	prefix     string
	credential *credentials.Credential
	isUsed     bool
}

var (
	// reference matches ${NAME}, with the endings by which npm, pnpm and Yarn say what an unset variable gives.
	reference = lazy.Regexp(`\$\{(\w+)(\?|:?-[^}]*)?\}`)
	// secretName matches the name of a key or a variable that may hold a secret.
	secretName = lazy.Regexp(`(?i)token|secret|pass|auth|credential|otp|key`)
	// word matches a secret that ordinary text may have too. The gateway would mask it in every response.
	word = lazy.Regexp(`(^|:)[a-zA-Z]{6,11}$`)
)

// expand fills variables into a setting. It reports false if one that has no default is unset.
func (r *reading) expand(value string) (expanded string, ok bool) {
	ok = true
	expanded = reference().ReplaceAllStringFunc(value, func(text string) string {
		match := reference().FindStringSubmatch(text)
		_, fallback, _ := strings.Cut(match[2], "-")
		ok = ok && (r.env[match[1]] != "" || match[2] != "")
		return cmp.Or(r.env[match[1]], fallback)
	})
	return expanded, ok
}

// addRegistry notes a registry and the login in its URL. It returns the URL for the sandbox, which has no login
// and no final slash. The sandbox can read all below the URL's parent if the last segment is one of indexNames.
func (r *reading) addRegistry(place, written string, indexNames ...string) string {
	address, isComplete := r.expand(strings.TrimSpace(written))
	u, err := url.Parse(strings.TrimRight(address, "/"))
	isWeb := err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http")
	if !isComplete || !isWeb || u.RawQuery != "" || u.Fragment != "" || r.hasSecretVariable(written, u) {
		r.leaveOut(place, "a registry whose URL is not plain HTTP, has an unset variable, or has a secret in its path")
		return nowhere
	}
	if isLoopback(address) {
		r.leaveOut(place, u.Host+" (only --localhost opens it)")
	}
	user := u.User
	u.User = nil
	if r.leavesOutToken(place, u.String()) {
		return nowhere
	}
	base := u.String()
	if last := strings.LastIndex(base, "/"); u.Path != "" && slices.Contains(indexNames, base[last+1:]) {
		base = base[:last]
	}
	r.registries = append(r.registries, base)
	if user != nil {
		password, _ := user.Password()
		r.addBasic(place, base, user.Username(), password)
	}
	return u.String()
}

// leavesOutToken reports whether a URL seems to have a token in its path, and if so tells the user. A path that
// the policy has too is no secret.
func (r *reading) leavesOutToken(place, address string) bool {
	target := withoutScheme(address)
	isInPolicy := func(base string) bool { return strings.HasPrefix(target+"/", withoutScheme(base)+"/") }
	isKnown := func(base string) bool { return isInPolicy(base) && mirror.HasTokenInPath(base) }
	if !mirror.HasTokenInPath("https://"+target) || slices.ContainsFunc(r.query.Hosts, isKnown) {
		return false
	}
	host, _, _ := strings.Cut(target, "/")
	r.leaveOut(place, "a registry at "+host+" (its path seems to hold a token: give the tool that as a login, "+
		"or if it is no secret, put the URL under the preset's hosts)")
	return true
}

// hasSecretVariable reports whether a variable with a secret's name has filled in a part of u that the sandbox gets.
func (r *reading) hasSecretVariable(written string, u *url.URL) bool {
	return slices.ContainsFunc(reference().FindAllStringSubmatch(written, -1), func(match []string) bool {
		value := r.env[match[1]]
		return secretName().MatchString(match[1]) && value != "" && strings.Contains(u.Host+u.Path, value)
	})
}

// addToken notes a bearer token. If that is just a variable, the sandbox gets a placeholder under the same name,
// since a project's settings often refer to it too.
func (r *reading) addToken(place, address, written string) {
	token, _ := r.expand(written)
	c := credentials.Credential{Slots: []credentials.Slot{{Kind: credentials.AsBearer}}}
	if match := reference().FindStringSubmatch(written); match != nil && match[0] == written {
		c.Placeholder.Env = match[1]
	}
	r.addLogin(place, address, token, c)
}

// addBasic notes a user's name and password, in which variables have been filled in.
func (r *reading) addBasic(place, address, user, password string) {
	pair := user + ":" + password
	if pair == ":" {
		pair = ""
	}
	r.addLogin(place, address, pair, credentials.Credential{Slots: []credentials.Slot{{Kind: credentials.AsBasic}}})
}

// addLogin notes a secret for the URLs at and below address. The gateway adds it to every request there, so it
// does not matter which tool asks, nor which settings that tool reads.
func (r *reading) addLogin(place, address, value string, c credentials.Credential) {
	prefix := withoutScheme(address)
	if r.leavesOutToken(place, address) {
		return
	}
	secret, err := source.NewSecret(value)
	switch {
	case r.query.NoCredentials:
	case err != nil:
		r.leaveOut(place, "the login for "+prefix+" (it is empty or damaged, or its variable is unset)")
	case word().MatchString(secret.Reveal()):
		r.leaveOut(place, "the login for "+prefix+" (a plain word cannot be told from other text)")
	default:
		c.Always = true
		c.Source = preloaded.Source(place, prefix, secret)
		r.logins = append(r.logins, &login{place: place, prefix: prefix, credential: &c})
	}
}

// withoutScheme returns the host and path of a URL, in the form in which they are compared.
func withoutScheme(address string) string {
	if _, rest, hasScheme := strings.Cut(address, "//"); hasScheme {
		address = rest
	}
	host, path, _ := strings.Cut(address, "/")
	host = host[strings.LastIndex(host, "@")+1:]
	return strings.TrimRight(strings.TrimSuffix(strings.ToLower(host), ":443")+"/"+path, "/")
}

// loginFor returns the login with the longest prefix that covers a URL, or nil. Of equal ones it takes the first.
func (r *reading) loginFor(address string) (found *login) {
	for _, l := range r.logins {
		covers := strings.HasPrefix(withoutScheme(address)+"/", l.prefix+"/")
		if covers && (found == nil || len(l.prefix) > len(found.prefix)) {
			found = l
		}
	}
	return found
}

// chooseRegistries puts the registries into the answer, each with its login. If the policy has hosts, it takes
// those of them that the user's settings have too.
func (r *reading) chooseRegistries() {
	chosen := r.registries
	if !r.followsUser() {
		chosen = slices.DeleteFunc(slices.Clone(r.query.Hosts), func(address string) bool {
			return !slices.Contains(r.registries, address) && r.loginFor(address) == nil
		})
	}
	for _, address := range chosen {
		if isLoopback(address) {
			continue
		}
		r.settings.Registries[address] = nil
		if l := r.loginFor(address); l != nil && strings.HasPrefix(address, "https://") {
			l.isUsed = true
			r.settings.Registries[address] = l.credential
			r.brokered[l.place] = append(r.brokered[l.place], withoutScheme(address))
		}
	}
	for _, l := range r.logins {
		if !r.loginFor(l.prefix).isUsed {
			r.leaveOut(l.place, "the login for "+l.prefix+" (no registry that is allowed there uses HTTPS)")
		}
	}
}

// isLoopback reports whether a URL leads to this machine's loopback, which only --localhost opens.
func isLoopback(address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	addr, _ := netip.ParseAddr(u.Hostname()) // A name gives the zero address.
	return addr.Unmap().IsLoopback() || addr.IsUnspecified() || strings.EqualFold(u.Hostname(), "localhost")
}
