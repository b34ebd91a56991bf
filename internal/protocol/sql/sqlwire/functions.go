package sqlwire

import (
	_ "embed"
	"slices"
	"strings"
	"sync"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules"
)

//go:embed harmless.txt
var harmlessText string

// harmless has the functions and operators that change nothing and run no SQL, by the section that lists them.
var harmless = sync.OnceValue(func() map[string]string {
	sections := map[string]string{}
	section := ""
	for line := range strings.Lines(harmlessText) {
		if heading, isHeading := strings.CutPrefix(line, "["); isHeading {
			section, _, _ = strings.Cut(heading, "]")
			continue
		}
		for name := range strings.FieldsSeq(line) {
			sections[name] = section
		}
	}
	return sections
})

// isHarmless reports whether a function or an operator is listed, and is named in a schema where that one may be.
func isHarmless(schema, name string) bool {
	switch harmless()[name] {
	case "":
		return false
	case "extension":
		return schema == "" || schema == "public" || schema == "extensions"
	}
	return isCatalogSchema(schema) || schema == "information_schema"
}

// splitName returns the last two parts of a qualified name.
func splitName(parts []string) (schema, name string) {
	parts = append([]string{"", ""}, parts...)
	return parts[len(parts)-2], parts[len(parts)-1]
}

func (s *statement) visitFunction(call *node) {
	schema, name := splitName(call.get("funcname").words())
	if name == "set_config" && isCatalogSchema(schema) {
		s.visitSetConfig(call)
	} else {
		s.addCall(schema, name)
	}
}

func isCatalogSchema(schema string) bool { return schema == "" || schema == "pg_catalog" }

func (s *statement) addCall(schema, name string) {
	verb := effectOf(name)
	switch {
	case isHarmless(schema, name):
	case verb != "" && isCatalogSchema(schema):
		s.add(verb, name)
	case isUnrestricted(foldName(name)):
		s.add(sql.Other, shownName(schema, name))
	default:
		s.add(sql.Call, shownName(schema, name))
	}
}

// effectOf returns the verb of a built-in function that makes one kind of change. It is empty for any other.
func effectOf(function string) rules.Verb {
	switch function {
	case "nextval", "pg_notify", "lo_creat", "lo_create", "lo_from_bytea":
		return sql.Insert
	case "setval", "lo_put", "lowrite", "lo_truncate", "lo_truncate64":
		return sql.Update
	case "pg_advisory_lock", "pg_advisory_lock_shared", "pg_advisory_xact_lock", "pg_advisory_xact_lock_shared",
		"pg_try_advisory_lock", "pg_try_advisory_lock_shared", "pg_try_advisory_xact_lock",
		"pg_try_advisory_xact_lock_shared":
		return sql.Update
	case "lo_unlink":
		return sql.Delete
	}
	return ""
}

// isUnrestricted reports whether a function that is not harmless may run SQL from a string, read a table that the
// statement does not name, or reach files, other sessions or other servers.
func isUnrestricted(function string) bool {
	prefixes := []string{
		"pg_", "lo_", "binary_upgrade_", "brin_", "gin_", "set_config", "ts_stat", "ts_rewrite",
		"query_to_xml", "cursor_to_xml", "table_to_xml", "schema_to_xml", "database_to_xml",
		// These are from the extensions that come with PostgreSQL.
		"dblink", "postgres_fdw_", "crosstab", "connectby", "xpath_table", "get_raw_page", "bt_page_", "heap_force_",
	}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(function, prefix) })
}

func (s *statement) visitOperator(parts []string) {
	if schema, name := splitName(parts); !isHarmless(schema, name) {
		s.add(sql.Call, "OPERATOR")
	}
}
