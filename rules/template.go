package rules

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sort"
	"sync"
	"unique"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// A template is the part of a file that is the same for every task. It is bound once, and each
// task's policy refers to it. It never changes.
//
// A host or a rule is in the template only if it can be bound with no parameters at all, so no
// task's value can get into it.
type template struct {
	// services need nothing from a task, and give it no variable or file. They are in the order of their names.
	services  []*Service
	index     hostIndex
	checksums checksumSet // of the services

	// open are the other services, in the order of the file. Each task binds them.
	open []serviceSpec
}

// An openRule is a rule that each task binds, with its place among the shared rules of its list.
type openRule = collections.Insertion[policyfile.Rule]

// A partialRulebook has a service's rules that have no parameter, bound and indexed, and the others as written.
type partialRulebook struct {
	shared           *rulebook
	allow, ask, deny []openRule
}

// template returns the file's template, and makes it on the first call.
func (f *File) template(public []netip.Prefix) *template {
	if f.caches == nil {
		return f.emptyTemplate()
	}
	build := sync.OnceValue(func() *template { return f.newTemplate(public) })
	stored, _ := f.caches.templates.LoadOrStore(fmt.Sprint(public), build)
	return stored.(func() *template)()
}

// emptyTemplate returns a template that leaves every service to the task. Only binding from it finds all warnings.
func (f *File) emptyTemplate() *template {
	t := &template{open: make([]serviceSpec, len(f.content.Services))}
	for i, written := range f.content.Services {
		t.open[i].Service = written
	}
	return t
}

// newTemplate binds all that needs nothing from a task. It does not look for conflicts among those
// services, since [Parse] has.
func (f *File) newTemplate(public []netip.Prefix) *template {
	t := new(template)
	for _, written := range f.emptyTemplate().open {
		b := binder{Report: new(strictyaml.Report)}
		specs := b.expand([]serviceSpec{written})
		if len(b.Errors) > 0 || slices.ContainsFunc(specs, func(s serviceSpec) bool { return s.HasLoginToggle() }) {
			// The preset's hosts come from a parameter or from a tool, or its rules depend on a login.
			t.open = append(t.open, written)
			continue
		}
		for _, spec := range specs {
			spec = spec.withPartialRulebook()
			if s := spec.bindForAll(); s != nil {
				s.flowRoles = policyfile.FlowRoles(f.content.Flows, s.budgetName())
				s.routeKey = unique.Make(s.route.canonicalForm())
				s.compile(public)
				t.services = append(t.services, s)
				continue
			}
			spec.book.shared.checksums = spec.book.shared.computeChecksums()
			t.open = append(t.open, spec)
		}
	}
	slices.SortStableFunc(t.services, compareNames)
	t.index = new(hostIndex).extend(t.services)
	t.checksums = checksumsOf(t.services, (*Service).canonicalForm)
	return t
}

func compareNames(a, b *Service) int { return cmp.Compare(a.name, b.name) }

// withPartialRulebook returns an expanded spec that has its rules in a partialRulebook.
func (s serviceSpec) withPartialRulebook() serviceSpec {
	book := &partialRulebook{shared: new(rulebook)}
	book.shared.allow, book.allow = splitRules(s.Allow, rule.Allow)
	book.shared.ask, book.ask = splitRules(s.Ask, rule.Ask)
	book.shared.deny, book.deny = splitRules(s.Deny, rule.Deny)
	rule.Reveal(book.shared.deny.Slice(), s.Guards.RevealedFields)
	book.shared.index()
	s.book = book
	s.Allow = nil
	s.Ask = nil
	s.Deny = nil
	return s
}

// splitRules binds the rules that need no parameter, and returns the others as they are.
func splitRules(specs []policyfile.Rule, under rule.List) (collections.SharedList[*rule.Rule], []openRule) {
	var shared []*rule.Rule
	var open []openRule
	for _, spec := range specs {
		r, err := spec.Bind(under, nil)
		if err != nil {
			open = append(open, openRule{Item: spec, Before: len(shared)})
			continue
		}
		shared = append(shared, r)
	}
	return collections.SharedListOf(shared...), open
}

// bindForAll returns the service if it can be in a template, and else nil.
func (s serviceSpec) bindForAll() *Service {
	// Credentials and settings are checked against those of the task's other services.
	if s.Credential != nil || s.Withheld != nil || s.ClientCertificate != nil || s.Login != nil || len(s.Settings) > 0 {
		return nil
	}
	b := binder{Report: new(strictyaml.Report)}
	service := b.bindService(s)
	if len(b.Errors) > 0 {
		return nil
	}
	return service
}

// completeRulebook returns the rulebook with the task's own rules, which is not yet indexed if there are any.
func (b binder) completeRulebook(partial *partialRulebook, revealed []string) *rulebook {
	if len(partial.allow)+len(partial.ask)+len(partial.deny) == 0 {
		return partial.shared
	}
	book := &rulebook{
		base:  partial.shared,
		allow: b.insertRules(partial.shared.allow, partial.allow, rule.Allow),
		ask:   b.insertRules(partial.shared.ask, partial.ask, rule.Ask),
		deny:  b.insertRules(partial.shared.deny, partial.deny, rule.Deny),
	}
	rule.Reveal(book.deny.Inserted(), revealed)
	return book
}

func (b binder) insertRules(
	rules collections.SharedList[*rule.Rule], open []openRule, under rule.List,
) collections.SharedList[*rule.Rule] {
	for _, one := range open {
		for _, r := range b.bindRules([]policyfile.Rule{one.Item}, under) {
			rules.Insert(r, one.Before)
		}
	}
	return rules
}

// with returns the template's services and a task's own, which must be in the order of their names.
// Among services of one name, the template's come first.
func (t *template) with(own []*Service) collections.SharedList[*Service] {
	if len(t.services) == 0 {
		return collections.SharedListOf(own...)
	}
	all := collections.SharedListOf(t.services...)
	for _, s := range own {
		firstLater := sort.Search(len(t.services), func(i int) bool { return t.services[i].name > s.name })
		all.Insert(s, firstLater)
	}
	return all
}

// caches let the policies that are bound from one file share what is equal in them. A template has
// what is the same for all tasks, and the weak caches what turns out to be the same for some.
type caches struct {
	// templates maps the ranges that count as public to a func() *template. A gateway needs one
	// entry, since all its tasks have the same ranges.
	templates sync.Map
	services  collections.WeakCache[Service]
	rulebooks collections.WeakCache[rulebook]
}
