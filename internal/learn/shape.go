package learn

import (
	"regexp"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/plain"
	"github.com/exeat/exeat/rules"
)

// A shape stands for the requests that need the same rules.
type shape struct {
	// example is the first of them, and who is its task.
	example rules.Request
	who     identity
	count   int64

	// A plain request has methods and segments, and one with operations has grants.
	methods, segments []string
	grants            []grant

	asked, hadCredential, wasPrivate bool
}

// A grant is a rule in two parts: what it is on, and one of the methods or names that it lists.
type grant struct {
	// place is a path, or a whole rule on operations but for its names.
	place, word string
	write       bool
}

// methods are those that are learnt. ANY and WS are words of rules, and no methods.
var methods = strings.Fields("GET HEAD POST PUT PATCH DELETE OPTIONS QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH MKCALENDAR MERGE PURGE")

var (
	gitPath = regexp.MustCompile(`^(/.+?)(?:\.git)?/(?:info/refs|git-(?:upload-pack|upload-archive|receive-pack)|info/lfs/.+|gitlab-lfs/.+)$`)
	// These take only names that mean nothing more in a rule.
	plainName  = regexp.MustCompile(`^\w[\w.:/@+-]{0,199}$`)
	plainField = regexp.MustCompile(`^[A-Za-z_]\w{0,199}$`)
	plainRef   = regexp.MustCompile(`^refs(?:/\w[\w@+-]*(?:\.[\w@+-]+)*){1,20}$`)
)

// shapeOf is false if no rule can be written for the request and little else.
func shapeOf(r rules.Request) (s shape, ok bool) {
	s.example = r
	s.methods = append([]string{r.Method}, r.Overrides...)
	if slices.ContainsFunc(s.methods, func(m string) bool { return !slices.Contains(methods, m) }) || isRead(r.Method) && r.HasBody {
		return s, false
	}
	if s.segments, ok = literalSegments(r.Path()); !ok {
		return s, false
	}
	if r.Operations != nil {
		path := "/" + strings.Join(s.segments, "/")
		s.methods, s.segments = nil, nil
		for _, o := range r.Operations {
			g, ok := grantFor(o, path)
			if !ok {
				return s, false
			} else if g.place != "" {
				s.grants = append(s.grants, g)
			}
		}
		return s, true
	}
	if r.WebSocket {
		s.methods[0] = "WS"
	}
	for i, segment := range s.segments {
		// With a * in its first segment, a write would be one to anything.
		if i > 0 || s.reads() {
			s.segments[i] = foldID(segment)
		}
	}
	return s, true
}

func (s *shape) reads() bool { return len(s.methods) == 1 && isRead(s.methods[0]) }

// grantFor gives the zero grant for a step that the rules on other operations allow.
func grantFor(o rules.Operation, path string) (g grant, ok bool) {
	protocol, kind, _ := strings.Cut(string(o.Verb), " ")
	if protocol == "git" {
		parts := gitPath.FindStringSubmatch(path)
		if parts == nil {
			return g, false
		}
		path = parts[1]
	}
	g = grant{place: protocol + " " + path + " " + kind, word: o.Name, write: true}
	switch o.Verb {
	case rules.GitPrepare, rules.GitUpload, rules.MCPSession:
		return grant{}, true
	case rules.GitFetch:
		return grant{place: "git fetch " + path}, true
	case rules.GitPush, rules.GitDelete:
		g.place = "git " + kind + " " + path
		return g, plainRef.MatchString(o.Name)
	case rules.GitOption:
		g.place = "git option " + path
	case rules.GraphQLQuery, rules.GraphQLMutation, rules.GraphQLSubscription:
		g.write = o.Verb == rules.GraphQLMutation
		return g, plainField.MatchString(o.Name)
	case rules.MCPResource, rules.MCPPrompt:
		g.write = false
	}
	// The log ends a name that it has cut with dots.
	return g, plainName.MatchString(o.Name) && !strings.Contains(o.Name, "..")
}

// key is equal for the shapes that need the same rules.
func (s *shape) key() string {
	words := slices.Concat([]string{s.example.Scheme(), s.example.HostPort()}, s.methods, []string{"/"}, s.segments)
	if s.methods == nil {
		words = append(words, s.example.Method, s.example.Target)
	}
	for _, g := range s.grants {
		words = append(words, g.place, g.word)
	}
	if s.asked {
		words = append(words, "\n")
	}
	return strings.Join(words, " ")
}

// host is the entry under hosts that takes the request in.
func (s *shape) host() string {
	d := s.example.Destination
	if d.TLS && d.Port == 443 || !d.TLS && d.Port == 80 {
		return d.Host.String()
	}
	return d.HostPort()
}

// String is safe to show.
func (s *shape) String() string {
	return plain.Text(s.example.RuleMethod()+" "+s.example.Scheme()+"://"+s.example.Authority()+s.example.Path(), maxShown)
}
