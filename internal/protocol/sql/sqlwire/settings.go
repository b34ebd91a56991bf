package sqlwire

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules"
)

// SettingVerb returns the verb of giving a setting a value: [sql.Session], [sql.Writable] or [sql.Other]. It refuses
// a value with which the server would read statements otherwise than this package does.
func SettingVerb(name, value string) (rules.Verb, error) {
	name = strings.ToLower(foldName(name))
	value = strings.ToLower(value)
	isOn := slices.Contains([]string{"on", "true", "yes", "1"}, value)
	isSafe := true
	switch name {
	case "standard_conforming_strings":
		isSafe = isOn
	case "client_encoding":
		isSafe = IsSafeEncoding(value)
	case "backslash_quote":
		isSafe = value == "safe_encoding" || value == "off"
	case "transaction_read_only", "default_transaction_read_only":
		if !isOn {
			return sql.Writable, nil
		}
	default:
		if !isHarmlessSetting(name) {
			return sql.Other, nil
		}
	}
	if !isSafe {
		return "", neverAllowed("this value of "+name, "the server would read statements otherwise than the gateway")
	}
	return sql.Session, nil
}

// IsSafeEncoding reports whether a client's encoding is UTF-8 or has one byte for each character. In those, no
// byte of another character can be taken for a quote or a backslash.
func IsSafeEncoding(name string) bool { return safeEncoding().MatchString(strings.ToLower(name)) }

var safeEncoding = lazy.Regexp(
	`^(utf[-_]?8|unicode|sql_ascii|latin\d\d?|iso[-_]?8859[-_]?\d\d?|win(125\d|866|874)|koi8[ru])$`)

// isHarmlessSetting reports whether a setting changes only formats, plans, timeouts or the session's own resources.
func isHarmlessSetting(name string) bool {
	if prefix, _, isCustom := strings.Cut(name, "."); isCustom {
		// An application may make up settings. These extensions' settings turn off a guard or a log, or run code.
		guarded := []string{"anon", "auto_explain", "pg_stat_statements", "pgaudit", "plperl", "pltcl", "plv8"}
		return !slices.Contains(guarded, prefix)
	}
	switch name {
	case "application_name", "bytea_output", "check_function_bodies", "client_min_messages", "datestyle",
		"default_table_access_method", "default_tablespace", "default_text_search_config", "default_toast_compression",
		"default_with_oids", "escape_string_warning", "extra_float_digits", "intervalstyle", "lc_monetary",
		"lc_numeric", "lc_time", "quote_all_identifiers", "restrict_nonsystem_relation_kind", "row_security",
		"search_path", "seed", "synchronize_seqscans", "synchronous_commit", "timezone", "xmlbinary", "xmloption":
		return true
	case "default_transaction_deferrable", "default_transaction_isolation", "transaction_deferrable",
		"transaction_isolation":
		return true
	case "client_connection_check_interval", "idle_in_transaction_session_timeout", "idle_session_timeout",
		"lock_timeout", "statement_timeout", "transaction_timeout":
		return true
	case "constraint_exclusion", "cursor_tuple_fraction", "default_statistics_target", "effective_cache_size",
		"effective_io_concurrency", "from_collapse_limit", "hash_mem_multiplier", "join_collapse_limit",
		"maintenance_work_mem", "plan_cache_mode", "temp_buffers", "work_mem":
		return true
	}
	isFamily := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	families := []string{"enable_", "geqo", "jit", "max_parallel_", "min_parallel_", "tcp_"}
	return slices.ContainsFunc(families, isFamily) || strings.HasSuffix(name, "_cost")
}

func (s *statement) set(name, value string) {
	verb, err := SettingVerb(name, value)
	switch {
	case err != nil:
		s.err = err
	case verb == sql.Other:
		s.add(verb, "SET")
	default:
		s.add(verb, "")
	}
}

func (s *statement) visitSet(n *node) {
	name := n.text("name")
	switch n.text("kind") {
	case "VAR_SET_VALUE":
		value, _ := n.get("args").first().constant()
		s.set(name, value)
	case "VAR_SET_CURRENT":
		s.set(name, "")
	case "VAR_SET_MULTI":
		s.visitModes(n.get("args"))
	default:
		// RESET goes back to the value with which the gateway started the session. But some versions of the server
		// reset this one to off, even in a read-only transaction.
		if strings.EqualFold(foldName(name), "transaction_read_only") {
			s.add(sql.Writable, "")
		}
	}
}

func (s *statement) visitTransaction(n *node) {
	// A prepared transaction outlives the session, and may be another's.
	if strings.Contains(n.text("kind"), "PREPARE") {
		s.add(sql.Other, "PREPARED_TRANSACTION")
	}
	s.visitModes(n.get("options"))
}

// visitModes checks each of a transaction's modes, since a list may have both READ ONLY and READ WRITE.
func (s *statement) visitModes(modes *node) {
	for _, mode := range modes.items() {
		if name := mode.text("DefElem", "defname"); name != "" {
			value, _ := mode.get("DefElem", "arg").constant()
			s.set(name, value)
		}
	}
}

// visitSetConfig treats a call of set_config as a SET. A value that is computed counts as the worst.
func (s *statement) visitSetConfig(call *node) {
	args := call.get("args").items()
	if len(args) == 3 {
		if name, isConstant := args[0].constant(); isConstant {
			value, _ := args[1].constant()
			s.set(name, value)
			return
		}
	}
	if !dumpSetConfig().MatchString(s.text) {
		s.add(sql.Other, "set_config")
	}
}

// dumpSetConfig matches the one statement in which pg_dump computes a setting's name.
var dumpSetConfig = lazy.Regexp(`^SELECT set_config\(name, '(view, foreign-table|view)', false\) ` +
	`FROM pg_settings WHERE name = 'restrict_nonsystem_relation_kind'$`)

var beginReadWrite = lazy.Regexp(`^(BEGIN(?: ISOLATION LEVEL [A-Z ]{1,20})? READ) WRITE$`)

// KeepReadOnly returns the text to classify and send in a read-only session. The driver lib/pq starts every
// transaction with BEGIN READ WRITE, which it turns into BEGIN READ ONLY. It changes no other text.
func KeepReadOnly(text string) string {
	if !strings.HasPrefix(text, "BEGIN ") {
		return text
	}
	return beginReadWrite().ReplaceAllString(text, "$1 ONLY")
}
