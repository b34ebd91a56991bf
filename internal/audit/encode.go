package audit

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"
)

// appendJSON appends r as encoding/json would write it, byte for byte, at a fifth of the cost.
// The members must be in the order of the fields of [Record].
func (r *Record) appendJSON(to []byte) []byte {
	o := object(append(to, `{"v":`...))
	o = strconv.AppendInt(o, int64(r.V), 10)
	o = o.name("writer").quote(r.Writer)
	o = strconv.AppendUint(o.name("seq"), r.Seq, 10)
	o = append(o.name("time"), '"')
	o = r.Time.AppendFormat(o, time.RFC3339Nano)
	o = append(o, '"')
	o = o.name("id").quote(r.ID)
	o = o.name("kind").quote(string(r.Kind))
	o = o.text("phase", string(r.Phase))

	o = o.text("task", r.Task)
	o = o.text("parent", r.Parent)
	o = o.text("agent", r.Agent)
	o = o.text("user", r.User)
	o = o.text("trace", r.Trace)
	o = o.labels(r.Labels)
	o = o.text("policy", r.Policy)

	o = o.text("command", r.Command)
	o = o.text("directory", r.Directory)

	o = o.text("protocol", r.Protocol)
	o = o.text("host", r.Host)
	o = o.text("address", r.Address)
	o = o.number("port", int64(r.Port))
	o = o.text("method", r.Method)
	o = o.text("path", r.Path)
	o = o.text("operation", r.Operation)

	o = o.text("verdict", r.Verdict)
	o = o.text("reason", string(r.Reason))
	o = o.text("message", r.Message)
	o = o.text("service", r.Service)
	o = o.text("rule", r.Rule)
	o = o.text("credential", r.Credential)
	o = o.text("would_refuse", string(r.WouldRefuse))

	o = o.flag("learning", r.Learning)
	o = o.flag("body_refused", r.BodyRefused)
	o = o.number("omitted_operations", int64(r.OmittedOperations))
	o = o.flag("typed", r.Typed)

	o = o.text("approval", r.Approval)
	o = o.text("approver", r.Approver)
	o = o.text("by", r.By)

	o = o.number("status", int64(r.Status))
	o = o.number("sent", r.Sent)
	o = o.number("received", r.Received)
	if r.MS != 0 {
		o = strconv.AppendFloat(o.name("ms"), r.MS, 'f', -1, 64)
	}
	if r.Count != 0 {
		o = strconv.AppendUint(o.name("count"), r.Count, 10)
	}
	o = o.text("model", r.Model)
	o = o.number("model_tokens", r.ModelTokens)

	o = o.text("signed", r.Signed)
	o = o.text("fingerprint", r.Fingerprint)

	o = o.text("recovered", r.Recovered)
	o = o.text("repeats", r.Repeats)
	o = o.text("covers", r.Covers)

	o = o.text("prev", r.Prev)
	o = o.text("after", r.After)
	o = o.flag("foreign", r.Foreign)
	o = o.text("follows", r.Follows)
	o = o.text("key", r.Key)
	o = o.text("sig", r.Sig)
	o = o.text("mac", r.MAC)
	return append(o, '}')
}

// An object is an unfinished JSON object that has at least one member. Its methods text, number,
// flag and labels each append a member, unless the value is zero.
type object []byte

// name appends the name of a member. The caller must append the value.
func (o object) name(name string) object {
	o = append(o, ',', '"')
	o = append(o, name...)
	return append(o, '"', ':')
}

func (o object) flag(name string, value bool) object {
	if !value {
		return o
	}
	return append(o.name(name), "true"...)
}

func (o object) text(name, value string) object {
	if value == "" {
		return o
	}
	return o.name(name).quote(value)
}

func (o object) number(name string, value int64) object {
	if value == 0 {
		return o
	}
	return strconv.AppendInt(o.name(name), value, 10)
}

func (o object) labels(labels map[string]string) object {
	if len(labels) == 0 {
		return o
	}
	o = o.name("labels")
	separator := byte('{')
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		o = append(o, separator).quote(key)
		o = append(o, ':').quote(labels[key])
		separator = ','
	}
	return append(o, '}')
}

// unescaped has the bytes that stand for themselves in a string.
var unescaped = func() (table [256]bool) {
	for c := ' '; c <= '~'; c++ {
		table[c] = c != '"' && c != '\\' && c != '<' && c != '>' && c != '&'
	}
	return table
}()

// quote appends a JSON string. It leaves all escaping to the library.
func (o object) quote(text string) object {
	for i := range len(text) {
		if !unescaped[text[i]] {
			quoted, _ := json.Marshal(text) // A string always encodes.
			return append(o, quoted...)
		}
	}
	o = append(o, '"')
	o = append(o, text...)
	return append(o, '"')
}
