package formscan

import (
	"bytes"
	"net/url"

	"github.com/exeat/exeat/rules"
)

// maxKey holds _method with every byte escaped, and what follows it.
const maxKey = 48

// pairs scans application/x-www-form-urlencoded.
type pairs struct {
	judge func(string) error
	state pairState
	text  []byte // the key so far, or the override's value
}

type pairState int

const (
	inKey pairState = iota
	inValue
	inOverride
)

func (p *pairs) pending() bool { return p.state == inOverride }

func (p *pairs) scan(piece []byte, last bool) error {
	for _, c := range piece {
		switch {
		case c == '&' || c == ';':
			if err := p.endPair(); err != nil {
				return err
			}
		case p.state == inKey:
			p.addToKey(c)
		case p.state == inOverride:
			if p.text = append(p.text, c); len(p.text) > maxValue {
				return ambiguous("the form's _method field is too long")
			}
		}
	}
	if last {
		return p.endPair()
	}
	return nil
}

func (p *pairs) addToKey(c byte) {
	switch {
	case c == '=':
		p.state = inValue
		if rules.IsMethodField(string(p.text)) {
			p.state = inOverride
		}
		p.text = p.text[:0]
	case len(p.text) < maxKey:
		// Padding that servers drop must not push the name past maxKey.
		p.text = append(p.text, c)
		if len(p.text) == 1 && bytes.ContainsAny(p.text, " +[") || string(p.text) == "%20" || bytes.EqualFold(p.text, []byte("%5b")) {
			p.text = p.text[:0]
		}
	}
}

func (p *pairs) endPair() error {
	state, value := p.state, p.text
	p.state, p.text = inKey, p.text[:0]
	if state != inOverride {
		return nil
	}
	method, err := url.QueryUnescape(string(value))
	if err != nil {
		return ambiguous("the form's _method field has a broken escape")
	}
	return p.judge(method)
}
