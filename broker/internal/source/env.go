package source

import (
	"context"
	"fmt"
	"os"
)

// Env reads a variable of the gateway's own environment.
func Env(name string) Fetch {
	return func(context.Context) (*Lease, error) {
		value, ok := os.LookupEnv(name)
		if !ok {
			return nil, fmt.Errorf("the variable %s is not set; export it where exeat starts", name)
		}
		secret, err := newSecret(value)
		if err != nil {
			return nil, fmt.Errorf("the variable %s: %w", name, err)
		}
		return &Lease{Secret: secret}, nil
	}
}
