package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/schema"
)

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of policies, for editors",
		Long:    "For completion in an editor with yaml-language-server, save the schema, and start the\npolicy with this line:\n\n  # yaml-language-server: $schema=policy.schema.json",
		Example: "  exeat schema >policy.schema.json",
		Args:    cobra.NoArgs,
		RunE: action(func(*cobra.Command, []string) error {
			_, err := fmt.Print(schema.Policy)
			return err
		}),
	}
}
