package source

import (
	"context"
	"fmt"
	"os"
)

// Env reads a variable of the gateway's own environment. The lease's fields are
// the other variables.
func Env(name string) Fetch {
	return func(context.Context) (*Lease, error) {
		secret, err := variable(name)
		return &Lease{Secret: secret, Field: variable}, err
	}
}

func variable(name string) (Secret, error) {
	value, ok := os.LookupEnv(name)
	if !ok {
		return Secret{}, fmt.Errorf("the variable %s is not set; export it where exeat starts", name)
	}
	secret, err := secretOrKey(value)
	if err != nil {
		return Secret{}, fmt.Errorf("the variable %s: %w", name, err)
	}
	return secret, nil
}
