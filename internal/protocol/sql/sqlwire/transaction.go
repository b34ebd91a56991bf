package sqlwire

// A Transaction is what a text does to the session's transaction, if all of its statements succeed.
type Transaction struct {
	// IsControlled says that the text has a statement such as BEGIN, SAVEPOINT or COMMIT.
	IsControlled bool
	// Ends says that it ends a transaction without chaining another, and LeavesOpen that it begins one which it
	// does not end.
	Ends, LeavesOpen bool
	// GoesOnAfterEnd says that some other kind of statement follows the end of a transaction or of a savepoint.
	GoesOnAfterEnd bool

	hasEndedSomething bool
}

// add takes note of the next statement. The node is nil unless that is a TransactionStmt.
func (t *Transaction) add(n *node) {
	if n == nil {
		t.GoesOnAfterEnd = t.hasEndedSomething
		return
	}
	t.IsControlled = true
	switch n.text("kind") {
	case "TRANS_STMT_BEGIN", "TRANS_STMT_START":
		t.LeavesOpen = true
	case "TRANS_STMT_SAVEPOINT":
	case "TRANS_STMT_COMMIT", "TRANS_STMT_ROLLBACK", "TRANS_STMT_PREPARE":
		t.hasEndedSomething = true
		if !n.has("chain") {
			t.Ends = true
			t.LeavesOpen = false
		}
	default:
		t.hasEndedSomething = true
	}
}
