package source

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	maxFileSize = 1 << 20
	// settling is how long after a write a second one may leave the same
	// timestamp. Until then the file is read for every request.
	settling = 2 * time.Second
)

// File reads a file, or one field of a JSON file, and notices when it changes.
func File(path, field string) Fetch {
	return func(context.Context) (*Lease, error) {
		before, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !before.Mode().IsRegular() || before.Size() > maxFileSize {
			return nil, fmt.Errorf("%s is not a plain file of at most 1 MiB", path)
		}
		settled := time.Since(before.ModTime()).Abs() > settling
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		member := func(name string) (Secret, error) {
			secret, err := parseFile(bytes.TrimPrefix(data, []byte("\ufeff")), name)
			if err != nil {
				return Secret{}, fmt.Errorf("%s: %w", path, err)
			}
			return secret, nil
		}
		changed := func() bool {
			now, err := os.Stat(path)
			return !settled || err != nil || !os.SameFile(before, now) || !now.ModTime().Equal(before.ModTime()) || now.Size() != before.Size()
		}
		secret, err := member(field)
		return &Lease{Secret: secret, Field: member, Changed: changed}, err
	}
}

func parseFile(data []byte, field string) (Secret, error) {
	if field == "" {
		return secretOrKey(string(data))
	}
	var o object
	if json.Unmarshal(data, &o) != nil {
		return Secret{}, errors.New("the policy asks for a field, but the file is not a JSON object")
	}
	return o.field(field)
}
