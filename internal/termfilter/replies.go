package termfilter

// This file finds the end of the terminal's replies to the program. A terminal answers in order, so the reply
// to a status query shows that all earlier replies have come.
const (
	statusQuery = csi + "5n"
	statusReply = csi + "0n"
)

// Barrier returns a query whose reply will follow all that the terminal sends on the program's behalf.
// The caller must send it, and read input until a [ReplyCounter] that has seen all input reaches count.
// The query is empty if the program has asked for nothing since the last call.
func (f *Filter) Barrier() (query string, count int) {
	if !f.expectsInput {
		return "", 0
	}
	f.expectsInput = false
	f.statusQueries++
	count = f.statusQueries
	f.statusQueries = 0
	return statusQuery, count
}

// AskStatus is like [Filter.Barrier] for a program that goes on. It always returns a query, and the count is for
// the same [ReplyCounter] as the next barrier's.
func (f *Filter) AskStatus() (query string, count int) {
	f.expectsInput = true
	f.statusQueries++
	return statusQuery, f.statusQueries
}

// IsStatusReply reports whether a sequence is the reply to a status query.
func IsStatusReply(sequence []byte) bool { return string(sequence) == statusReply }

// A ReplyCounter counts the replies to status queries in a terminal's input. Start a new one after each barrier.
type ReplyCounter struct {
	count   int
	matched int // how much of a reply the input ends with
}

// Scan counts the replies in the next piece of input.
func (c *ReplyCounter) Scan(input []byte) {
	for _, b := range input {
		if b != statusReply[c.matched] {
			c.matched = 0
		}
		if b == statusReply[c.matched] {
			c.matched++
		}
		if c.matched == len(statusReply) {
			c.matched = 0
			c.count++
		}
	}
}

// Count returns the number of replies so far.
func (c *ReplyCounter) Count() int { return c.count }
