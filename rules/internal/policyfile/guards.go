package policyfile

import (
	"cmp"
	"slices"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/rule"
)

// Guards are what a service asks of the broker and the proxy, beside its credential.
type Guards struct {
	AllowsForeign  bool // foreign_credentials
	RefusesKeys    bool
	TokenPaths     []*rule.Rule
	SecretFields   []string // sorted
	RevealedFields []string // sorted
	RedirectHosts  []hostmatch.Set
	Uploads        string           // GivenUploads, "any" or empty
	UploadURLs     []rule.Condition // only their keys and paths are set
	// PathStyle is the credential's path_style. It is set when the service is bound.
	PathStyle bool
}

// GivenUploads is the value of uploads with which a service takes only URLs that another gave the task.
const GivenUploads = "given"

// Merge returns a preset's guards with those that a policy adds beside the preset.
func (g Guards) Merge(more Guards) Guards {
	return Guards{
		AllowsForeign:  g.AllowsForeign || more.AllowsForeign,
		RefusesKeys:    g.RefusesKeys || more.RefusesKeys,
		TokenPaths:     slices.Concat(g.TokenPaths, more.TokenPaths),
		SecretFields:   JoinNames(g.SecretFields, more.SecretFields),
		RevealedFields: JoinNames(g.RevealedFields, more.RevealedFields),
		RedirectHosts:  slices.Concat(g.RedirectHosts, more.RedirectHosts),
		Uploads:        cmp.Or(more.Uploads, g.Uploads),
		UploadURLs:     slices.Concat(g.UploadURLs, more.UploadURLs),
	}
}

// JoinNames returns the names of both lists, sorted and without repeats. It is nil if there are none.
func JoinNames(a, b []string) []string {
	names := slices.Concat(a, b)
	slices.Sort(names)
	return slices.Compact(names)
}

func (d *decoder) guards(o strictyaml.Object) Guards {
	return Guards{
		AllowsForeign:  d.Choice(o.Fields["foreign_credentials"], "foreign_credentials", "deny", "allow") == "allow",
		RefusesKeys:    d.Flag(o, "refuse_keys"),
		SecretFields:   d.fieldNames(o, "secret_fields"),
		RevealedFields: d.fieldNames(o, "reveal_fields"),
		RedirectHosts:  d.redirectHosts(o),
		Uploads:        d.uploads(o),
		UploadURLs:     d.uploadURLPaths(o),
		TokenPaths:     d.tokenPaths(o),
	}
}

// mayAuthenticate reports whether the gateway may prove an identity to a service that is written as o.
func mayAuthenticate(o strictyaml.Object) bool {
	return o.Has("credential") || o.Has("credentials") || o.Has("client_certificate") || o.Has("preset")
}

func (d *decoder) tokenPaths(o strictyaml.Object) []*rule.Rule {
	var paths []*rule.Rule
	for _, t := range d.Texts(o.Fields["token_paths"], "an entry of token_paths") {
		r, err := rule.New(rule.AnyMethod, t.Value)
		if err != nil {
			d.Failf(t.At, "token path %q: %v", errtext.Clip(t.Value), err)
			continue
		}
		if !mayAuthenticate(o) {
			d.Fail(t.At, "token_paths needs a credential or a client certificate; add one, or remove it")
		}
		paths = append(paths, r)
	}
	return paths
}

var fieldName = lazy.Regexp(`^[A-Za-z0-9_-]+$`)

// fieldNames reads the list under secret_fields or reveal_fields.
func (d *decoder) fieldNames(o strictyaml.Object, key string) []string {
	var names []string
	for _, t := range d.Texts(o.Fields[key], "an entry of "+key) {
		if !fieldName().MatchString(t.Value) {
			d.Failf(t.At, "%q under %s is not a field's name; use only letters, digits, _ and -",
				errtext.Clip(t.Value), key)
		}
		if key == "secret_fields" && !mayAuthenticate(o) {
			d.Fail(t.At, key+" needs a credential or a client certificate; add one, or remove it")
		}
		names = append(names, t.Value)
	}
	return JoinNames(names, nil)
}

// redirectHosts reads the hosts to which a service's redirects may be followed.
func (d *decoder) redirectHosts(o strictyaml.Object) []hostmatch.Set {
	var sets []hostmatch.Set
	for _, t := range d.Texts(o.Fields["redirect_hosts"], "an entry of redirect_hosts") {
		set, err := hostmatch.ParseSet(t.Value)
		if err != nil {
			d.Failf(t.At, "redirect host %q: %v", errtext.Clip(errtext.HideUserinfo(t.Value)), err)
		}
		sets = append(sets, set)
	}
	return sets
}

func (d *decoder) uploads(o strictyaml.Object) string {
	uploads := d.Choice(o.Fields["uploads"], "uploads", GivenUploads, "any")
	if uploads == GivenUploads && o.Has("preset") {
		d.Fail(o.PositionOf("uploads"), `a preset sets "uploads: given" for its storage itself; remove it`)
	}
	return uploads
}

// uploadURLPaths reads upload_urls, as conditions of which only the keys and paths are set.
func (d *decoder) uploadURLPaths(o strictyaml.Object) []rule.Condition {
	var paths []rule.Condition
	for _, t := range d.Texts(o.Fields["upload_urls"], "an entry of upload_urls") {
		path := rule.Condition{Part: rule.InJSON, Key: t}
		d.conditionKey(&path)
		paths = append(paths, path)
	}
	return paths
}
