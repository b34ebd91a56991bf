package rules

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/lazy"
)

// Money is in millionths of the currency of a policy's prices.
type Money int64

const unit = 1e6

// String spells the amount as a policy does.
func (m Money) String() string { return strconv.FormatFloat(float64(m)/unit, 'f', -1, 64) }

// A comma is refused, since 1,500 is one and a half to some.
var moneyForm = lazy.Regexp(`^[$€£]? ?(\d{1,9}(?:\.\d{1,6})?|\.\d{1,6})$`)

func parseMoney(s string) (Money, bool) {
	parts := moneyForm().FindStringSubmatch(s)
	if parts == nil {
		return 0, false
	}
	n, _ := strconv.ParseFloat(parts[1], 64)
	return Money(math.Round(n * unit)), true
}

// A price is for a million tokens of the models that match.
type price struct {
	model pattern
	// each is in the order of priceKeys.
	each [len(priceKeys)]Money
}

var priceKeys = [...]string{"input", "output", "cached_input", "cache_write"}

func (p price) of(u Usage) Money {
	var sum float64
	for i, tokens := range [...]int64{u.Input, u.Output, u.CacheRead, u.CacheWrite} {
		sum += float64(tokens) * float64(p.each[i])
	}
	return Money(min(math.Ceil(sum/1e6), maxQuantity>>10))
}

// Cost prices u by the entry under prices that fits its model most closely. A model that has none
// costs the most that any could, so that a new one is no way round a budget.
func (p *Policy) Cost(u Usage) (most Money) {
	for _, one := range p.prices {
		if u.Model != "" && one.model.matches(u.Model, true) {
			return one.of(u)
		}
		most = max(most, one.of(u))
	}
	return most
}

// prices puts exact names first, and then longer ones.
func (d *decoder) prices(n *yaml.Node) (prices []price) {
	for _, f := range d.entries(n, "prices") {
		what := "the price of " + clip(f.key.value)
		o, p := d.object(f.node, what, priceKeys[:]...), price{model: plainPattern(f.key.value)}
		for i, key := range priceKeys {
			if key == "input" || key == "output" {
				d.require(o, key, what, `"`+key+`: 3.75", for a million tokens`)
			}
			t, given := d.text(o.fields[key], key)
			amount, ok := parseMoney(t.value)
			if p.each[i] = amount; !given {
				p.each[i] = p.each[0]
			} else if !ok {
				d.fail(t.at, fmt.Sprintf("%s cannot be %q; write what a million tokens cost, such as 3 or 0.25", key, clip(t.value)))
			}
		}
		prices = append(prices, p)
	}
	slices.SortFunc(prices, func(a, b price) int {
		stars := func(p price) int { return min(len(p.model.exact), 2) }
		return cmp.Or(stars(a)-stars(b), len(b.model.text)-len(a.model.text), strings.Compare(a.model.text, b.model.text))
	})
	return prices
}

func pricesNode(prices []price) *yaml.Node {
	all := blockMap()
	for _, p := range prices {
		n := flowMap()
		for i, key := range priceKeys {
			put(n, key, plainNode(p.each[i]))
		}
		put(all, p.model.text, n)
	}
	return all
}

// checkMeters makes sure that a model budget has something to count.
func (b binder) checkMeters(f *File, services []*Service) {
	metered := map[string]bool{}
	for _, s := range services {
		name, _ := s.Budget()
		metered[name], metered[""] = metered[name] || s.meter != "", metered[""] || s.meter != ""
	}
	check := func(name string, limits Limits, at position, report func(position, string)) {
		if limits.Spend > 0 && len(f.prices) == 0 {
			b.fail(at, `spend needs prices at the top of the policy, as in "prices: {my-model*: {input: 3, output: 15}}"`)
		}
		if (limits.Spend > 0 || limits.ModelTokens > 0) && !metered[name] {
			report(at, `model_tokens and spend count only on a service with "meter: anthropic" or "meter: openai"; add that, or remove them`)
		}
	}
	// The task's may be meant for --allow, or for a child's policy.
	check("", f.limits, f.limitsAt, b.warn)
	for _, s := range f.services {
		check(s.name.value, s.budget.limits, s.name.at, b.fail)
	}
}
