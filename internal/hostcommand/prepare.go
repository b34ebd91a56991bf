package hostcommand

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/safetext"
)

// This file keeps what a sandbox could have written out of a command. It is checked before each run, since
// another sandbox may have started since the last.

const (
	// maxFirstLine is how much of a script the kernel reads for its interpreter.
	maxFirstLine = 256
	maxShownPath = 1024
)

// A check examines one command.
type check struct {
	isWritable func(path string) bool
	dir        string
	// searchPath has the directories on PATH that no sandbox could write.
	searchPath []string
	seen       map[string]bool
}

// prepare returns the command for words, with its directory and its variables.
func (r *Runner) prepare(words []string, hasTerminal bool) (*exec.Cmd, error) {
	dir, err := filepath.Abs(r.config.Dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	isWritable, err := r.config.Trust.WritableCheck(r.config.Writable)
	if err != nil {
		return nil, err
	}
	c := &check{isWritable: isWritable, dir: dir, seen: map[string]bool{}}
	for _, entry := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(entry) && !isWritable(entry) {
			c.searchPath = append(c.searchPath, entry)
		}
	}
	program, err := c.findProgram(words[0])
	if err != nil {
		return nil, err
	}
	for _, path := range []string{dir, program} {
		if err := c.checkPath(path); err != nil {
			return nil, err
		}
	}
	if err := c.checkSettings(filepath.Base(program)); err != nil {
		return nil, err
	}
	for _, argument := range words[1:] {
		if err := c.checkText(argument); err != nil {
			return nil, err
		}
	}
	env, err := c.environment(hasTerminal)
	return &exec.Cmd{Path: program, Args: append([]string{program}, words[1:]...), Dir: dir, Env: env}, err
}

func (c *check) findProgram(name string) (string, error) {
	if filepath.IsAbs(name) {
		return name, nil
	}
	if program := c.lookPath(name); program != "" {
		return program, nil
	}
	if skipped, _ := exec.LookPath(name); skipped != "" {
		return "", errWritable(skipped)
	}
	return "", fmt.Errorf("%s is not on PATH; install it, or give its full path", shown(name))
}

// lookPath returns the program that a name stands for in the command's own PATH, or "".
func (c *check) lookPath(name string) string {
	for _, dir := range c.searchPath {
		if program, err := exec.LookPath(dir + "/" + name); err == nil {
			return program
		}
	}
	return ""
}

func errWritable(path string) error {
	return fmt.Errorf("it is not run, since a sandbox can or could write %s or a link on the way to it; "+
		"use a copy of your own in a directory that you never share", shown(path))
}

func shown(path string) string { return safetext.Text(path, maxShownPath) }

// checkPath refuses an absolute path that a sandbox could write, and a script whose interpreter it could.
func (c *check) checkPath(path string) error {
	if c.seen[path] {
		return nil
	}
	c.seen[path] = true
	if c.isWritable(path) {
		return errWritable(path)
	}
	return c.checkText(interpreterLine(path))
}

// checkSettings refuses a program whose settings a sandbox could write, if they are at a usual place. They can name
// another program to run, as credential_process does in ~/.aws/config.
func (c *check) checkSettings(name string) error {
	home := os.Getenv("HOME")
	configHome := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config")
	for _, dir := range []string{home + "/." + name, configHome + "/" + name} {
		if c.isWritable(c.absolute(dir + "/config")) {
			return fmt.Errorf("it is not run, since a sandbox can or could write its settings in %s; "+
				"stop sharing them, review them, and then call the program from a script of your own", shown(dir))
		}
	}
	return nil
}

// checkText checks each file and program that an argument may name. The argument may be a line for a shell.
func (c *check) checkText(text string) error {
	for _, word := range wordsIn(text) {
		path := c.absolute(word)
		if !strings.Contains(word, "/") {
			path = c.lookPath(word)
		}
		if path == "" {
			continue
		}
		if err := c.checkPath(path); err != nil {
			return err
		}
	}
	return nil
}

// absolute returns the path that the command would take word for. It is not cleaned, since a link may come
// before a "..".
func (c *check) absolute(word string) string {
	if filepath.IsAbs(word) {
		return word
	}
	return c.dir + "/" + word
}

var (
	// remoteURL matches a URL with a host, whose path is not one of this machine. It ends where another word may start.
	remoteURL = lazy.Regexp(`\b[a-zA-Z][a-zA-Z0-9+.-]*://[^/\s][^\s"',;|&<>()\x60]*`)
	// beforePath matches what may be attached to the front of a path, as in -I/usr/lib and @/tmp/arguments.
	beforePath = lazy.Regexp(`^(-[a-zA-Z]+|@)/`)
)

// wordsIn returns the parts of an argument or of a variable's value that may be a path or a program's name.
func wordsIn(text string) []string {
	var words []string
	// Only a shell would expand a variable. To any other program, a $ is part of a name.
	for _, reading := range []string{text, os.ExpandEnv(text)} {
		reading = remoteURL().ReplaceAllString(reading, "")
		// A path may have spaces and punctuation in it, so the text is also taken whole, as a list, and between quotes.
		for _, separators := range []string{"", ":", `"'=:`, "\"'=: \t\r\n,;|&<>()`"} {
			isSeparator := func(r rune) bool { return strings.ContainsRune(separators, r) }
			words = append(words, strings.FieldsFunc(reading, isSeparator)...)
		}
	}
	for i, word := range words {
		if rest, isInHome := strings.CutPrefix(word, "~/"); isInHome {
			word = os.Getenv("HOME") + "/" + rest
		}
		words[i] = beforePath().ReplaceAllString(word, "/")
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// interpreterLine returns what follows #! in a script, or "" for anything else.
func interpreterLine(path string) string {
	// To open a device or a pipe could block, or have an effect.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, maxFirstLine)) // What cannot be read is no script.
	line, _, _ := bytes.Cut(head, []byte("\n"))
	interpreter, isScript := bytes.CutPrefix(line, []byte("#!"))
	if !isScript {
		return ""
	}
	return string(interpreter)
}

// choosesAccount matches the variables without which a tool would take the keys of another account.
var choosesAccount = lazy.Regexp(`^(HOME|GNUPGHOME|PASSWORD_STORE_DIR|XDG_(CONFIG|DATA)_HOME|` +
	`[A-Z_]*(CONFIG|CREDENTIALS)(_FILE|_DIR)?)$`)

// environment returns this process's variables for the command. It leaves out Exeat's own, and those that name
// a place which a sandbox could write, such as the PYTHONPATH of a project.
func (c *check) environment(hasTerminal bool) ([]string, error) {
	if len(c.searchPath) == 0 {
		// An empty PATH would stand for the working directory, or for a shell's own default.
		c.searchPath = []string{"/nonexistent"}
	}
	env := []string{"PWD=" + c.dir, "PATH=" + strings.Join(c.searchPath, string(filepath.ListSeparator))}
	isWritablePath := func(word string) bool { return strings.Contains(word, "/") && c.isWritable(c.absolute(word)) }
	for _, variable := range mirror.UserEnviron() {
		name, value, _ := strings.Cut(variable, "=")
		// gpg-agent would open the terminal by this name, while the sandbox has it.
		leadsToTerminal := name == "GPG_TTY" && !hasTerminal
		if name == "PWD" || name == "PATH" || strings.HasPrefix(name, "EXEAT_") || leadsToTerminal {
			continue
		}
		if !slices.ContainsFunc(wordsIn(value), isWritablePath) {
			env = append(env, variable)
		} else if choosesAccount().MatchString(name) {
			return nil, fmt.Errorf("it is not run, since %s names a place that a sandbox can or could write; "+
				"unset it, or keep those settings in a directory that you never share", name)
		}
	}
	return env, nil
}
