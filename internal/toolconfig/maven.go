package toolconfig

import (
	"encoding/xml"
	"errors"
	"io"
	"strings"
)

// mavenSettings has the parts of settings.xml that are read.
type mavenSettings struct {
	XMLName xml.Name      `xml:"settings"`
	Mirrors []mavenMirror `xml:"mirrors>mirror"`
	Servers []mavenServer `xml:"servers>server"`
}

type mavenMirror struct {
	ID       string `xml:"id"`
	MirrorOf string `xml:"mirrorOf"`
	URL      string `xml:"url"`
	Blocked  string `xml:"blocked,omitempty"`
}

type mavenServer struct {
	ID       string `xml:"id"`
	Username string `xml:"username"`
	Password string `xml:"password"`
}

// maven reads Maven's mirrors, with the login of the server that has each one's id.
func (r *reading) maven() {
	const place = "~/.m2/settings.xml"
	text := r.text(r.absolute(place))
	if strings.TrimSpace(text) == "" {
		return
	}
	var settings mavenSettings
	decoder := xml.NewDecoder(strings.NewReader(strings.ReplaceAll(text, "${env.", "${")))
	// The text has been decoded, whatever its declaration says.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	if err := decoder.Decode(&settings); err != nil {
		line := 1
		if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
			line = syntax.Line
		}
		r.failSyntax(place, "XML", line)
		return
	}
	for i := range settings.Mirrors {
		m := &settings.Mirrors[i]
		if strings.TrimSpace(m.Blocked) == "true" {
			m.URL = nowhere // Maven never uses the URL, which may have a login.
			continue
		}
		m.URL = r.addRegistry(place, m.URL)
		r.addMavenLogin(place, *m, settings.Servers)
	}
	if len(settings.Mirrors) > 0 && r.followsUser() {
		data, _ := xml.MarshalIndent(mavenSettings{Mirrors: settings.Mirrors}, "", "  ") // It has only text.
		r.settings.Files[place] = string(data) + "\n"
	}
}

func (r *reading) addMavenLogin(place string, m mavenMirror, servers []mavenServer) {
	for _, server := range servers {
		user, _ := r.expand(strings.TrimSpace(server.Username))
		password, _ := r.expand(strings.TrimSpace(server.Password))
		switch {
		case strings.TrimSpace(server.ID) != strings.TrimSpace(m.ID):
		case password == "" || strings.HasPrefix(password, "{"):
			r.leaveOut(place, "the login for "+withoutScheme(m.URL)+" (its password is missing or encrypted)")
		default:
			r.addBasic(place, m.URL, user, password)
		}
	}
}
