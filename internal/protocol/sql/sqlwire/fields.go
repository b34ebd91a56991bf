package sqlwire

import "slices"

// This file finds the calls that look like fields. If x has no field f, PostgreSQL reads (x).f and x.f as f(x), so
// (pid).pg_terminate_backend ends a session. Without brackets, x must be in a FROM clause. There it is a row, which
// no built-in function with an effect takes, unless it is the result of a function, as in "FROM unnest(pids) x".

// fieldUses has what a statement names as x.f, and the functions in its FROM clauses that may not return rows.
type fieldUses struct {
	selected [][2]string
	// columns has the one column of each such function, by its alias. It is empty if two with that alias differ.
	columns map[string]string
	// hasUnnamed says that the alias of one is not known.
	hasUnnamed bool
}

func (s *statement) visitColumn(parts []string) {
	qualifier, field := splitName(parts)
	if qualifier != "" && field != "" {
		s.fields.selected = append(s.fields.selected, [2]string{qualifier, field})
	}
	// Psql lists user mappings by these columns.
	if field != "srvname" && field != "usename" {
		s.readsAnyColumn = true
	}
}

func (s *statement) visitIndirection(fields []string) {
	for _, field := range fields {
		if field != "" {
			s.addFieldCall(field)
		}
	}
}

func (s *statement) visitRangeFunction(n *node) {
	call := n.get("functions").first().get("List", "items").first().get("FuncCall")
	schema, function := splitName(call.get("funcname").words())
	returnsRows := harmless()[function] == "row" && isHarmless(schema, function)
	if returnsRows || n.has("ordinality") || n.has("coldeflist") || len(n.get("alias", "colnames").items()) > 1 {
		return
	}
	alias := function
	if n.has("alias") {
		alias = n.text("alias", "aliasname")
	}
	if alias == "" {
		s.fields.hasUnnamed = true
		return
	}
	column := alias
	if named := n.get("alias", "colnames").first(); named != nil {
		column = named.text("String", "sval")
	}
	if other, isTaken := s.fields.columns[alias]; isTaken && other != column {
		column = ""
	}
	if s.fields.columns == nil {
		s.fields.columns = map[string]string{}
	}
	s.fields.columns[alias] = column
}

// checkFields adds the calls among the qualified columns, once the whole statement has been walked.
func (s *statement) checkFields() {
	for _, selected := range s.fields.selected {
		column, isFunction := s.fields.columns[selected[0]]
		if s.fields.hasUnnamed || (isFunction && column != selected[1]) {
			s.addFieldCall(selected[1])
		}
	}
}

// addFieldCall adds what a field would do if it were a function.
func (s *statement) addFieldCall(field string) {
	// Built-in functions return these fields, and clients select them to learn of a schema.
	builtInFields := []string{
		"x", "n", "key", "value", "grantor", "grantee", "privilege_type", "is_grantable", "option_name",
		"option_value", "relid",
	}
	if !slices.Contains(builtInFields, field) {
		s.addCall("", field)
	}
}
