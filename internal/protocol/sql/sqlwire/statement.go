package sqlwire

import (
	"slices"
	"strings"
	"unicode"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules"
)

// maxNames bounds the tables or functions that one operation names.
const maxNames = 16

// verbOrder is the order of a statement's operations. The weightiest is first, as a record may show no more.
var verbOrder = []rules.Verb{sql.Other, sql.DDL, sql.Delete, sql.Update, sql.Insert, sql.Call, sql.Writable, sql.Select}

// A statement collects the verbs of one statement while its tree is walked.
type statement struct {
	batch *Batch
	// text is that of the whole batch.
	text string
	// names has the tables or functions of each verb that has been found.
	names map[rules.Verb][]string
	// tableVerb is the verb of a table that is not the target of a write.
	tableVerb rules.Verb
	// isPlanOnly is set in an EXPLAIN that does not run its statement.
	isPlanOnly bool
	// ctes counts the common table expressions in scope, by name.
	ctes map[string]int
	// targets are the tables that have been given the verb of a write.
	targets map[*node]bool
	fields  fieldUses
	// readsUserMappings and readsAnyColumn together mean that the passwords of user mappings may be read.
	readsUserMappings, readsAnyColumn bool
	err                               error
}

// classify returns the operations of a statement. There are none if it is only housekeeping.
func (s *statement) classify(root *node) ([]rules.Operation, error) {
	s.names = map[rules.Verb][]string{}
	s.ctes = map[string]int{}
	s.targets = map[*node]bool{}
	s.tableVerb = sql.Select
	s.walk(root)
	s.checkFields()
	if s.readsUserMappings && s.readsAnyColumn {
		s.add(sql.Other, "pg_user_mappings")
	}
	// A write needs no select for the values that it computes.
	if len(s.names) > 1 && len(s.names[sql.Select]) == 0 {
		delete(s.names, sql.Select)
	}
	var operations []rules.Operation
	for _, verb := range verbOrder {
		if names, isFound := s.names[verb]; isFound {
			operations = append(operations, rules.Operation{Verb: verb, Name: strings.Join(names, " ")})
		}
	}
	return operations, s.err
}

// add notes a verb, and a name unless that is empty.
func (s *statement) add(verb rules.Verb, name string) {
	if verb == sql.Session {
		return
	}
	names := s.names[verb]
	if len(names) == maxNames && name != "" && !slices.Contains(names, name) {
		name = "..."
	}
	if name != "" && len(names) <= maxNames && !slices.Contains(names, name) {
		names = append(names, name)
	}
	s.names[verb] = names
}

// shownName joins the parts of a name. A quoted name can hold any text, so one that is not plain is shown as "?".
func shownName(parts ...string) string {
	isOdd := func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("_$-", c)
	}
	var shown []string
	for _, part := range parts[max(0, len(parts)-2):] {
		if strings.ContainsFunc(part, isOdd) {
			part = "?"
		}
		if part != "" {
			shown = append(shown, part)
		}
	}
	return strings.Join(shown, ".")
}

// walk visits a node and all that is below it. The parser wraps only some nodes in their type, so tables and the
// clauses that add a verb are found by their fields.
func (s *statement) walk(n *node) {
	if len(n.items()) == 0 && !n.isTyped() {
		return
	}
	if n.isTyped() {
		s.visit(n)
	}
	if n.has("relname") {
		s.visitTable(n, s.tableVerb)
	}
	with := n.get("withClause")
	declared := s.enterWith(with)
	for _, child := range n.children {
		s.visitClause(child)
		if child != with {
			s.walk(child)
		}
	}
	for _, name := range declared {
		s.ctes[name]--
	}
}

// enterWith walks a WITH clause, and returns the names that it has brought into scope.
func (s *statement) enterWith(with *node) (declared []string) {
	ctes := with.get("ctes").items()
	isRecursive := with.has("recursive")
	for _, cte := range ctes {
		if !isRecursive {
			s.walk(cte)
		}
		name := cte.text("CommonTableExpr", "ctename")
		s.ctes[name]++
		declared = append(declared, name)
	}
	if isRecursive {
		s.walk(with)
	}
	return declared
}

// visit adds what a node does by its type.
func (s *statement) visit(n *node) {
	switch n.key {
	case "SelectStmt", "FetchStmt":
		s.add(sql.Select, "")
	case "InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt":
		s.visitWrite(n)
	case "CopyStmt":
		s.visitCopy(n)
	case "TruncateStmt":
		s.targetAll(n.get("relations"), sql.DDL, sql.Delete)
	case "LockStmt":
		s.visitLock(n)
	case "ExplainStmt":
		s.isPlanOnly = n.get("options").option("analyze") == nil
	case "ListenStmt":
		s.add(sql.Select, "")
	case "NotifyStmt":
		s.add(sql.Insert, "pg_notify")
	case "CallStmt":
		s.add(sql.Call, shownName(n.get("funccall", "funcname").words()...))
		s.visitFunction(n.get("funccall"))
	case "FuncCall":
		s.visitFunction(n)
	case "ColumnRef":
		s.visitColumn(n.get("fields").words())
	case "A_Indirection":
		s.visitIndirection(n.get("indirection").words())
	case "RangeFunction":
		s.visitRangeFunction(n)
	case "A_Expr":
		if !strings.Contains(n.text("kind"), "BETWEEN") {
			s.visitOperator(n.get("name").words())
		}
	default:
		s.visitUtility(n)
	}
}

// visitUtility adds what a node does that is no part of a query.
func (s *statement) visitUtility(n *node) {
	switch n.key {
	case "VariableSetStmt":
		s.visitSet(n)
	case "TransactionStmt":
		s.visitTransaction(n)
	case "ExecuteStmt":
		s.batch.executes = append(s.batch.executes, s.sessionName(n.text("name")))
	case "DeclareCursorStmt":
		// Its query has the verbs.
	case "DeallocateStmt":
		if n.has("name") {
			s.batch.Deallocates = append(s.batch.Deallocates, n.text("name"))
		} else {
			s.batch.DeallocatesAll = true
		}
	case "DiscardStmt":
		if n.text("target") == "DISCARD_ALL" {
			s.batch.DeallocatesAll = true
		}
	case "CreateRoleStmt", "AlterRoleStmt":
		s.add(sql.Other, statementName(n.key))
		if n.get("options").option("password") != nil {
			s.err = neverAllowed("setting a role's password", "the sandbox could log in with it after the task")
		}
	default:
		if isDDL(n.key) {
			s.visitDDL(n)
		} else if !isInert(n.key) {
			s.add(sql.Other, statementName(n.key))
		}
	}
}

// sessionName returns the name of a prepared statement or a cursor, and refuses one that is not ASCII. The server
// cuts a name after it has converted it to its own encoding, so two that differ here could be the same there.
func (s *statement) sessionName(name string) string {
	if span(name, isASCII) < len(name) {
		s.err = ambiguous("the name of a prepared statement or a cursor is not ASCII", "rename it")
	}
	return name
}

// visitClause adds what a field does, whatever node it is in.
func (s *statement) visitClause(n *node) {
	switch n.key {
	case "intoClause", "into":
		s.target(n.get("rel"), sql.DDL)
	case "lockingClause":
		// A locked row stops other sessions' writes, and PostgreSQL too asks for the right to update it.
		if !s.isPlanOnly {
			s.add(sql.Update, "")
		}
	case "operName", "useOp":
		s.visitOperator(n.words())
	case "colnames", "usingClause", "isNatural":
		s.readsAnyColumn = true
	}
}

func (s *statement) visitWrite(n *node) {
	var verbs []rules.Verb
	switch n.key {
	case "InsertStmt":
		verbs = append(verbs, sql.Insert)
	case "UpdateStmt":
		verbs = append(verbs, sql.Update)
	case "DeleteStmt":
		verbs = append(verbs, sql.Delete)
	}
	if n.text("onConflictClause", "action") == "ONCONFLICT_UPDATE" {
		verbs = append(verbs, sql.Update)
	}
	for _, when := range n.get("mergeWhenClauses").items() {
		verbs = append(verbs, mergeVerb(when.text("MergeWhenClause", "commandType")))
	}
	// Any write but a plain INSERT can return rows that were there before.
	if n.has("returningList") && !slices.Equal(verbs, []rules.Verb{sql.Insert}) {
		verbs = append(verbs, sql.Select)
	}
	if s.isPlanOnly {
		verbs = []rules.Verb{sql.Select}
	}
	s.target(n.get("relation"), verbs...)
}

func mergeVerb(command string) rules.Verb {
	switch command {
	case "CMD_INSERT":
		return sql.Insert
	case "CMD_DELETE":
		return sql.Delete
	}
	// Even DO NOTHING locks the table as a write does.
	return sql.Update
}

func (s *statement) visitCopy(n *node) {
	if n.has("filename") || n.has("is_program") {
		s.add(sql.Other, "COPY")
	} else if n.has("is_from") {
		s.batch.CopiesIn = true
	}
	if n.has("is_from") {
		s.target(n.get("relation"), sql.Insert)
	}
	s.readsAnyColumn = true
}

func (s *statement) visitLock(n *node) {
	const accessShare = 1 // the lock that every SELECT takes
	if n.number("mode") != accessShare {
		s.targetAll(n.get("relations"), sql.Update)
	}
}

func (s *statement) targetAll(tables *node, verbs ...rules.Verb) {
	for _, table := range tables.items() {
		s.target(table.get("RangeVar"), verbs...)
	}
}

// target gives verbs to the table that a statement changes.
func (s *statement) target(table *node, verbs ...rules.Verb) {
	for _, verb := range verbs {
		delete(s.targets, table)
		s.visitTable(table, verb)
	}
	s.targets[table] = true
}

func (s *statement) visitTable(table *node, verb rules.Verb) {
	if s.targets[table] {
		return
	}
	schema := table.text("schemaname")
	name := table.text("relname")
	if schema == "" && verb == s.tableVerb && s.ctes[name] > 0 {
		return
	}
	s.add(verb, shownName(schema, name))
	name = foldName(name)
	isCatalog := schema == "pg_catalog" || (schema == "" && strings.HasPrefix(name, "pg_"))
	_, isInDDL := s.names[sql.DDL]
	switch {
	case name == "pg_user_mappings":
		s.readsUserMappings = true
	case holdsPasswords(name):
		s.add(sql.Other, name)
	}
	// An update of pg_settings is a SET, and so is one of a view of it.
	if (isCatalog && verb != sql.Select) || (isInDDL && name == "pg_settings") {
		s.add(sql.Other, shownName(name))
	}
}

// holdsPasswords reports whether a catalog has passwords or their hashes.
func holdsPasswords(table string) bool {
	switch table {
	case "pg_authid", "pg_shadow", "pg_user_mapping", "user_mapping_options", "_pg_user_mappings",
		"pg_hba_file_rules", "pg_file_settings":
		return true
	}
	return false
}

// foldName returns the name that a server in a Turkish locale may read: it makes an i of a capital İ, which is
// given here in UTF-8. In LATIN3 and LATIN5 it is a byte that the tree has as a replacement character.
func foldName(name string) string {
	return strings.ReplaceAll(strings.ReplaceAll(name, "İ", "i"), "\uFFFD", "i")
}
