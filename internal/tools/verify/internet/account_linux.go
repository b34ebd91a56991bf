package internet

import (
	"slices"
	"sync"
)

// An Account is what a mock server with protocol postgres or ssh has seen of the gateway.
type Account struct {
	mu       sync.Mutex
	user     string
	received []string
}

// User returns the user who has logged in with the right secret. It is empty if none has.
func (a *Account) User() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.user
}

// Received returns the statements, the commands and the refs of pushes, in order.
func (a *Account) Received() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.received)
}

func (a *Account) logIn(user string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.user = user
}

func (a *Account) receive(text string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.received = append(a.received, text)
}
