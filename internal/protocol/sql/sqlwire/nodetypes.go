package sqlwire

import (
	"strings"
	"unicode"

	"github.com/exeat/exeat/internal/protocol/sql"
)

// isInert reports whether a type of node does nothing but what the nodes below it do.
func isInert(nodeType string) bool {
	switch nodeType {
	case "A_ArrayExpr", "A_Const", "A_Indices", "A_Star", "Alias", "BitString", "BoolExpr", "Boolean", "BooleanTest",
		"CaseExpr", "CaseWhen", "CoalesceExpr", "CollateClause", "CommonTableExpr", "CurrentOfExpr", "DefElem",
		"Float", "GroupingFunc", "GroupingSet", "IndexElem", "Integer", "JoinExpr", "List", "LockingClause",
		"MergeSupportFunc", "MergeWhenClause", "MinMaxExpr", "MultiAssignRef", "NamedArgExpr", "NullTest", "ParamRef",
		"RangeSubselect", "RangeTableFunc", "RangeTableFuncCol", "RangeTableSample", "RangeVar", "ResTarget",
		"RowExpr", "SQLValueFunction", "SetToDefault", "SortBy", "String", "SubLink", "TypeCast", "TypeName",
		"WindowDef", "XmlExpr", "XmlSerialize":
		return true
	case "JsonArgument", "JsonArrayAgg", "JsonArrayConstructor", "JsonArrayQueryConstructor", "JsonFuncExpr",
		"JsonIsPredicate", "JsonKeyValue", "JsonObjectAgg", "JsonObjectConstructor", "JsonParseExpr", "JsonScalarExpr",
		"JsonSerializeExpr", "JsonTable", "JsonTableColumn", "JsonValueExpr":
		return true
	case "ColumnDef", "Constraint", "PartitionCmd", "PartitionElem", "ReplicaIdentityStmt", "StatsElem",
		"TableLikeClause", "VacuumRelation":
		return true
	case "ClosePortalStmt", "ConstraintsSetStmt", "UnlistenStmt", "VariableShowStmt":
		return true
	}
	return false
}

// isDDL reports whether a type of node defines or maintains tables and the like. Those that define code or rights
// are left out: with a function, a rule or an operator of its own, a sandbox could hide anything in a SELECT.
func isDDL(nodeType string) bool {
	switch nodeType {
	case "AlterDomainStmt", "AlterEnumStmt", "AlterObjectSchemaStmt", "AlterSeqStmt", "AlterTableCmd",
		"AlterTableStmt", "ClusterStmt", "CommentStmt", "CompositeTypeStmt", "CreateDomainStmt", "CreateEnumStmt",
		"CreateSchemaStmt", "CreateSeqStmt", "CreateStatsStmt", "CreateStmt", "CreateTableAsStmt", "CreateTrigStmt",
		"DropStmt", "IndexStmt", "RefreshMatViewStmt", "ReindexStmt", "RenameStmt", "VacuumStmt", "ViewStmt":
		return true
	}
	return false
}

// isDDLObject reports whether the verb ddl covers dropping, renaming and moving a type of object.
func isDDLObject(objectType string) bool {
	switch strings.TrimPrefix(objectType, "OBJECT_") {
	case "ATTRIBUTE", "COLUMN", "DOMAIN", "DOMCONSTRAINT", "INDEX", "MATVIEW", "SCHEMA", "SEQUENCE", "STATISTIC_EXT",
		"TABCONSTRAINT", "TABLE", "TRIGGER", "TYPE", "VIEW":
		return true
	}
	return false
}

func (s *statement) visitDDL(n *node) {
	s.add(sql.DDL, "")
	// The tables in these are read, but for the one that is created.
	switch n.key {
	case "ViewStmt":
		s.target(n.get("view"), sql.DDL)
	case "CreateTableAsStmt":
	default:
		s.tableVerb = sql.DDL
	}
	for _, key := range []string{"removeType", "renameType", "objectType"} {
		if n.has(key) && !isDDLObject(n.text(key)) {
			s.add(sql.Other, statementName(n.key)+"_"+strings.TrimPrefix(n.text(key), "OBJECT_"))
		}
	}
	for _, object := range n.get("objects").items() {
		s.add(sql.DDL, shownName(object.get("List", "items").words()...))
		s.add(sql.DDL, shownName(object.text("String", "sval")))
	}
	if n.key == "CreateTrigStmt" {
		s.visitFunction(n)
	}
	subtype := n.text("subtype")
	if n.has("authrole") || subtype == "AT_ChangeOwner" || strings.HasSuffix(subtype, "RowSecurity") {
		s.add(sql.Other, "OWNER_OR_ROW_SECURITY")
	}
}

// statementName returns what a record calls a type of node, such as CREATE_ROLE for CreateRoleStmt. It is
// empty for a part of a statement.
func statementName(nodeType string) string {
	words, isStatement := strings.CutSuffix(nodeType, "Stmt")
	if !isStatement {
		return ""
	}
	var name strings.Builder
	for i, c := range words {
		if i > 0 && unicode.IsUpper(c) {
			name.WriteByte('_')
		}
		name.WriteRune(unicode.ToUpper(c))
	}
	return name.String()
}
