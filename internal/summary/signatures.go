package summary

import "fmt"

// AddSignature counts a signature by the key with that fingerprint.
func (a *Activity) AddSignature(key string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.signatures.add(key)
}

// signatureLines returns a line for each key that has signed. It needs a.mu.
func (a *Activity) signatureLines() (lines []string) {
	for i, key := range a.signatures.texts {
		what := "1 commit or tag"
		if count := a.signatures.counts[i]; count > 1 {
			what = fmt.Sprintf("%d commits or tags", count)
		}
		lines = append(lines, "signed "+what+" with "+key)
	}
	if more := a.signatures.more; more > 0 {
		lines = append(lines, fmt.Sprintf("more signatures: %d", more))
	}
	return lines
}
