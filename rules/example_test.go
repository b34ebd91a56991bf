package rules_test

import (
	"fmt"
	"log"

	"github.com/exeat/exeat/rules"
)

func Example() {
	file, err := rules.Parse("policy.yaml", []byte(`
version: 1
params: [repo]
services:
  code:
    hosts: [git.example]
    allow: ["GET /repos/${repo}/**"]
`))
	if err != nil {
		log.Fatal(err)
	}
	policy, err := file.Bind(rules.Options{Params: map[string]string{"repo": "acme/app"}})
	if err != nil {
		log.Fatal(err)
	}
	for _, path := range []string{"/repos/acme/app/issues", "/repos/acme/app/../secrets"} {
		request, err := rules.ParseRequest("GET", "https://git.example"+path)
		if err != nil {
			log.Fatal(err)
		}
		if verdict := policy.Decide(request); verdict.Allowed() {
			fmt.Println("allowed by", verdict.Rule)
		} else {
			fmt.Println(verdict.Message)
		}
	}
	// Output:
	// allowed by GET /repos/acme/app/**
	// service code does not allow GET /repos/acme/app/../secrets, which a server may read as GET /repos/acme/secrets
}
