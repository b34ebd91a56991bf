package postgres

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/internal/protocol/sql/sqlwire"
	"github.com/exeat/exeat/internal/safetext"
)

// These settings decide how the server reads a statement, or whether it lets one write.
const (
	settingEncoding = "client_encoding"
	settingStrings  = "standard_conforming_strings"
	settingReadOnly = "default_transaction_read_only"
)

// A startup is what a client asks for as it connects.
type startup struct {
	version  uint32
	database string
	// settings has the other parameters, by their names in lower case.
	settings map[string]string
	// extensions are the protocol options that the client has offered. The gateway has none.
	extensions []string
}

// parseStartup reads a startup packet. Unlike pgproto3, it accepts any minor version, as a server must.
func parseStartup(packet startupPacket) (*startup, error) {
	if packet.code>>16 != pgproto3.ProtocolVersion30>>16 {
		return nil, violation("the gateway speaks only version 3 of PostgreSQL's protocol")
	}
	list, isTerminated := strings.CutSuffix(string(packet.body), "\x00\x00")
	words := strings.Split(list, "\x00")
	if !isTerminated || len(words)%2 != 0 {
		return nil, violation("the startup message is malformed")
	}
	s := &startup{version: packet.code, settings: map[string]string{}}
	user := ""
	for pair := range slices.Chunk(words, 2) {
		switch name := pair[0]; {
		case name == "user":
			user = pair[1]
		case name == "database":
			s.database = pair[1]
		case strings.HasPrefix(name, "_pq_."):
			s.extensions = append(s.extensions, name)
		default:
			s.settings[strings.ToLower(name)] = pair[1]
		}
	}
	s.database = cmp.Or(s.database, user)
	if s.database == "" || len(s.database) > maxName {
		// The server would cut a longer name, and so open a database that was not judged.
		return nil, ambiguous(fmt.Sprintf("the name of a database must have 1 to %d bytes", maxName), "")
	}
	return s, nil
}

// spokenVersion returns the version that the gateway speaks with the client. There is no 3.1.
func (s *startup) spokenVersion() uint32 {
	if s.version >= pgproto3.ProtocolVersion32 {
		return pgproto3.ProtocolVersion32
	}
	return pgproto3.ProtocolVersion30
}

// negotiation returns the message that declines what the gateway lacks, or nil. Its first field has the whole
// version, as PostgreSQL sends it and libpq requires.
func (s *startup) negotiation() *pgproto3.NegotiateProtocolVersion {
	if s.version == s.spokenVersion() && len(s.extensions) == 0 {
		return nil
	}
	return &pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: s.spokenVersion(), UnrecognizedOptions: s.extensions}
}

// settingsForServer returns the parameters of the gateway's own startup message. They outrank those of the role
// and the database, and RESET and DISCARD go back to them.
func (s *startup) settingsForServer(isReadOnly bool) (map[string]string, error) {
	wanted, err := parseOptions(s.settings["options"])
	if err != nil {
		return nil, err
	}
	maps.Copy(wanted, s.settings)
	delete(wanted, "options")
	if slices.Contains([]string{"off", "false", "no", "0"}, wanted["replication"]) {
		delete(wanted, "replication")
	}
	// Some drivers quote the name.
	wanted[settingEncoding] = cmp.Or(strings.Trim(wanted[settingEncoding], "'"), "UTF8")
	for name, value := range wanted {
		if err := checkStartupSetting(name, value, isReadOnly); err != nil {
			return nil, err
		}
	}
	wanted[settingStrings] = "on"
	if isReadOnly {
		wanted[settingReadOnly] = "on"
	}
	return wanted, nil
}

// checkStartupSetting allows the settings that any rule would let the client choose with SET.
func checkStartupSetting(name, value string, isReadOnly bool) error {
	if name == "replication" {
		return notAllowed("a connection for replication is not allowed", "")
	}
	verb, err := sqlwire.SettingVerb(name, value)
	switch {
	case err != nil:
		return err
	case verb == sql.Writable && isReadOnly:
		return errReadOnly
	case (verb != sql.Session && verb != sql.Writable) || slices.Contains(notSettings, name):
		message := fmt.Sprintf("the startup parameter %s is not allowed", safetext.Text(name, maxName))
		return notAllowed(message, "leave it out, and use SET if the rules allow that")
	}
	return nil
}

// notSettings have a meaning of their own in a startup message.
var notSettings = []string{"user", "database", "options"}

// parseOptions reads the settings in the parameter "options", which is a command line for the server's process.
// That is never passed on.
func parseOptions(options string) (map[string]string, error) {
	settings := map[string]string{}
	for words := splitOptions(options); len(words) > 0; words = words[1:] {
		word := words[0]
		if word == "-c" && len(words) > 1 {
			words = words[1:]
			word += words[0]
		}
		name, value, hasValue := strings.Cut(word, "=")
		if !hasValue || (!strings.HasPrefix(name, "-c") && !strings.HasPrefix(name, "--")) {
			return nil, notAllowed(`the startup parameter options may only have settings, as in "-c name=value"`, "")
		}
		settings[strings.ToLower(strings.ReplaceAll(name[2:], "-", "_"))] = value
	}
	return settings, nil
}

// splitOptions splits at white space, unless a backslash precedes that.
func splitOptions(options string) (words []string) {
	var word []byte
	isEscaped := false
	for _, c := range []byte(options + " ") {
		switch {
		case isEscaped:
			isEscaped = false
			word = append(word, c)
		case c == '\\':
			isEscaped = true
		case strings.IndexByte(" \t\r\n", c) < 0:
			word = append(word, c)
		case len(word) > 0:
			words = append(words, string(word))
			word = nil
		}
	}
	return words
}
