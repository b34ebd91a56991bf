//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// query sends a statement to the database at a URL, and prints what comes back. The target has the URL first.
func query(target string) error {
	url, statement, _ := strings.Cut(target, " ")
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if strings.HasPrefix(statement, "copy ") {
		_, err := conn.CopyTo(ctx, os.Stdout, statement)
		return err
	}
	result := conn.ExecParams(ctx, statement, nil, nil, nil, nil).Read()
	fmt.Printf("%s\n", result.Rows)
	return result.Err
}
