package policyfile

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/rule"
)

// maxApprovers is more than any team would wait for.
const maxApprovers = 10

// A Rule is a rule as written.
type Rule struct {
	strictyaml.Text
	Terms      rule.Terms
	Conditions rule.Conditions
	Toggle     Toggle
}

// Bind parses the rule, with a task's parameters filled in.
func (r Rule) Bind(under rule.List, params map[string]string) (*rule.Rule, error) {
	bound, err := rule.Bind(r.Value, under, r.Conditions, r.Terms, params)
	if err == nil && NamesTool(r.Toggle.Unless) {
		bound.ServerTool = r.Toggle.Unless
	}
	return bound, err
}

// rules reads the list under "allow", ask or deny.
func (d *decoder) rules(service strictyaml.Object, under rule.List, what string) []Rule {
	var rules []Rule
	what = "a rule of " + what
	for _, item := range strictyaml.Items(service.Fields[under.String()]) {
		var r Rule
		line := item
		if item.Kind == yaml.MappingNode {
			o := d.Object(item, what, "rule", "query", "headers", "json", "args", "selects", "lookup",
				"max_url", "max_body", "max_calls", "approvers", "if", "unless")
			line = d.Require(o, "rule", what, `"rule: GET /**"`)
			r.Terms = d.terms(o, under)
			r.Conditions = d.conditions(o, under)
			r.Toggle = d.toggle(o, under)
		}
		if under == rule.Ask {
			r.Terms.Approvers = max(r.Terms.Approvers, 1)
		}
		var ok bool
		r.Text, ok = d.Text(line, what)
		if ok {
			rules = append(rules, r)
		}
	}
	return rules
}

func (d *decoder) terms(o strictyaml.Object, under rule.List) rule.Terms {
	for key, n := range o.Fields {
		limitsDenial := strings.HasPrefix(key, "max_") && under == rule.Deny
		asksNobody := key == "approvers" && under != rule.Ask
		if limitsDenial || asksNobody {
			d.Failf(strictyaml.PositionOf(n), "%s has no effect under %s; remove it, or move the rule", key, under)
		}
	}
	return rule.Terms{
		MaxURL:    d.size(o, "max_url"),
		MaxBody:   d.size(o, "max_body"),
		MaxCalls:  d.count(o, "max_calls"),
		Approvers: d.approvers(o),
	}
}

func (d *decoder) approvers(o strictyaml.Object) int {
	approvers := d.count(o, "approvers")
	if approvers > maxApprovers {
		d.Failf(o.PositionOf("approvers"), "approvers may be at most %d", maxApprovers)
	}
	return int(approvers)
}
