// Package rules reads a policy file and judges names, connections and requests
// against it.
//
// [Parse] or [Load] checks a file, and [File.Bind] fills in one task's
// parameters to give a [Policy]. A Policy never changes and does no I/O, so any
// number of goroutines may ask it at once. Each answer is a [Verdict]:
//
//   - [Policy.Resolve] judges a DNS name.
//   - [Policy.Connect] judges a tunnel or a connection.
//   - [Policy.Decide] judges an HTTP request. If rules look inside it, the verdict
//     denies and says in Wants what to read; the caller reads that and asks again.
//
// A verdict rests on the request alone. The caller checks the address that a name
// resolves to with [Service.Reaches], applies flows with [Policy.AfterMarks], holds
// what needs approval, and counts against [Limits].
//
// Later versions may add fields to structs, and values to the sets of constants. Name
// the fields in a literal, and take an unknown [Action] for a denial.
package rules
