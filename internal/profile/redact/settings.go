package redact

import (
	"maps"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/profile/tree"
)

// This file removes the secrets from a whole settings file.

// Settings removes the secrets from t, and returns the keys that had them. A value that is a secret is deleted,
// and one that contains a secret is masked. With isEnv, the keys at the top are variables.
func Settings(t tree.Tree, isEnv bool) []string {
	var w walker
	w.object(t, nil, isEnv)
	return slices.Compact(w.found)
}

type walker struct{ found []string }

// holdsVariables reports whether the members of the object under a key are variables or headers.
func holdsVariables(key string) bool {
	// Codex's env_http_headers has the names of variables as its values.
	return key != "env_http_headers" && endsWithAny(key, []string{"env", "environment", "headers", "params", "set"})
}

func (w *walker) object(t tree.Tree, at tree.Path, isVariables bool) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if key == "env_http_headers" {
			continue
		}
		here := append(slices.Clip(at), key)
		text, isText := t[key].(string)
		if isText && isWholeSecret(key, text, isVariables) {
			delete(t, key)
			w.found = append(w.found, here.String())
			continue
		}
		t[key] = w.value(t[key], here)
	}
}

func isWholeSecret(key, text string, isVariable bool) bool {
	switch {
	case isVariable:
		return IsSecret(key, text)
	case key == "key":
		// This is most often a key of the keyboard, or of a table.
		return looksGenerated(text)
	}
	return IsSecretName(key) && !isHarmless(text)
}

func (w *walker) value(value any, at tree.Path) any {
	key := at[len(at)-1]
	switch v := value.(type) {
	case tree.Tree:
		w.object(v, at, holdsVariables(key) || endsWithAny(key, []string{"credentials", "secrets", "tokens", "keys"}))
	case []any:
		w.list(v, at)
	case string:
		return w.note(at, v, maskText(key, v))
	}
	return value
}

// list masks the items of a list, which may be the arguments of a command.
func (w *walker) list(items []any, at tree.Path) {
	key := at[len(at)-1]
	flag := ""
	for i, item := range items {
		text, isText := item.(string)
		isFlag := strings.HasPrefix(text, "-")
		name, assigned, _ := strings.Cut(text, "=")
		switch {
		case !isText:
			items[i] = w.value(item, at)
		case (IsSecretName(flag) || IsSecretName(key)) && !isFlag && !isHarmless(text):
			items[i] = w.note(at, text, Mask)
		case (flag == "-e" || flag == "--env") && IsSecret(name, assigned):
			items[i] = w.note(at, text, name+"="+Mask)
		case flag != "":
			items[i] = w.note(at, text, maskText(flag, text))
		default:
			items[i] = w.value(item, at)
		}
		flag = ""
		if isFlag && !strings.Contains(text, "=") {
			flag = text
		}
	}
}

// note records the key if masking has changed its text, and returns the masked one.
func (w *walker) note(at tree.Path, text, masked string) string {
	if masked != text {
		w.found = append(w.found, at.String())
	}
	return masked
}
