package learn

import (
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules"
)

// This file has what differs for the operations on a connection with protocol postgres or ssh.

// unopened is for the operations that learning mode does not let out, since they would go with a credential.
const unopened omission = "are statements or commands that no rule allowed, which --learn does not let out; " +
	"allow or ask for all of them in one run, and learn from that"

func isIntercepted(r audit.Record) bool {
	return r.Kind == audit.TCP && rules.Protocol(r.Protocol).HasOperations()
}

// connectionShapeOf is shapeOf for a request that has a Protocol. No part of a location is taken for an id.
func connectionShapeOf(r rules.Request) (s shape, ok bool) {
	s.example = r
	location := "/"
	if r.Target != "" {
		s.segments, ok = literalSegments(r.Target)
		if !ok {
			return s, false
		}
		location += strings.Join(s.segments, "/")
	}
	for _, o := range r.Operations {
		g, ok := table.LearnOnConnection(string(r.Protocol), o.Verb, o.Name, location)
		if !ok {
			return s, false
		}
		if g.Rule != "" {
			s.grants = append(s.grants, g)
		}
	}
	return s, true
}

// connectionPlacementOf is placementOf for such a shape. One host and port can have only one service, and the
// rules of the services on other ports are of other protocols.
func (d *document) connectionPlacementOf(s *shape, base *rules.Policy) placement {
	owners, exact := base.Owners(s.example.Destination)
	if exact && d.isJoinable(owners[0]) {
		return placement{joins: owners[0]}
	}
	p := placement{dropsGuards: base.Connect(s.example.Host, s.example.Port).Allowed()}
	for _, owner := range owners {
		name, _ := owner.Budget()
		p.owners = append(p.owners, name)
	}
	return p
}
