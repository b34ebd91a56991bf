package sqlwire

import (
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A node is a value in the JSON of a parse tree. Its methods take nil for a member that is absent, as the parser
// leaves out whatever is zero.
//
// Where the grammar allows several types, the parser wraps a value in an object whose one key is its type, as in
// {"FuncCall": {...}}. Those keys start with a capital, and the names of fields do not.
type node struct {
	key      string // empty in an array
	scalar   string
	children []*node
}

func decodeTree(encoded string) (*node, error) {
	d := jsontext.NewDecoder(strings.NewReader(encoded),
		jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	root := new(node)
	if err := root.decode(d); err != nil {
		return nil, ambiguous("its parse tree cannot be read", "")
	}
	return root, nil
}

func (n *node) decode(d *jsontext.Decoder) error {
	token, err := d.ReadToken()
	if err != nil {
		return err
	}
	kind := token.Kind()
	if kind != '{' && kind != '[' {
		n.scalar = token.String()
		return nil
	}
	for d.PeekKind() != '}' && d.PeekKind() != ']' {
		child := new(node)
		if kind == '{' {
			key, err := d.ReadToken()
			if err != nil {
				return err
			}
			child.key = key.String()
		}
		if err := child.decode(d); err != nil {
			return err
		}
		if child.key != "location" {
			n.children = append(n.children, child)
		}
	}
	_, err = d.ReadToken()
	return err
}

// isTyped reports whether the node's key is the name of its type.
func (n *node) isTyped() bool { return n.key != "" && 'A' <= n.key[0] && n.key[0] <= 'Z' }

func (n *node) items() []*node {
	if n == nil {
		return nil
	}
	return n.children
}

// get returns the member at a path of keys.
func (n *node) get(path ...string) *node {
	if len(path) == 0 {
		return n
	}
	for _, child := range n.items() {
		if child.key == path[0] {
			return child.get(path[1:]...)
		}
	}
	return nil
}

func (n *node) has(key string) bool { return n.get(key) != nil }

func (n *node) text(path ...string) string {
	if found := n.get(path...); found != nil {
		return found.scalar
	}
	return ""
}

func (n *node) number(path ...string) int {
	value, _ := strconv.Atoi(n.text(path...)) // An absent number is zero.
	return value
}

// first returns the first item of a list.
func (n *node) first() *node {
	if len(n.items()) == 0 {
		return nil
	}
	return n.children[0]
}

// words returns a list of names, such as the parts of a qualified one. Any other item, such as *, is empty.
func (n *node) words() []string {
	var words []string
	for _, item := range n.items() {
		words = append(words, item.text("String", "sval"))
	}
	return words
}

// option returns the option that has the name, from a list of them.
func (n *node) option(name string) *node {
	for _, item := range n.items() {
		if item.text("DefElem", "defname") == name {
			return item.get("DefElem")
		}
	}
	return nil
}

// constant returns the value of a literal as text.
func (n *node) constant() (value string, isConstant bool) {
	c := n.get("A_Const")
	if c.has("ival") {
		return strconv.Itoa(c.number("ival", "ival")), true
	}
	return c.text("sval", "sval"), c.has("sval")
}
