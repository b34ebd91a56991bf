package protocol

// The carriers are the values of a service's protocol key under which a connection carries operations
// without HTTP.
const (
	CarrierPostgres = "postgres"
	CarrierSSH      = "ssh"
)

// A Connection is a protocol whose operations travel on connections of their own, and not in HTTP requests.
//
// The location of its phrases is one word, such as a database's name, in which * stands for any text. A rule
// with no location applies everywhere. Describe gets the location in place of a repository.
type Connection interface {
	Protocol
	// Carrier returns the protocol of the services that may have these rules.
	Carrier() string
	// Matches reports whether a rule with the given names applies to an operation. The engine calls it in
	// place of Covers.
	Matches(r Rule, names []string, v Verb, name string) bool
	// Writes reports whether a rule with the verb and the names may let a change out.
	Writes(v Verb, names []string) bool
}
