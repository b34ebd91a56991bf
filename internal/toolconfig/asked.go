package toolconfig

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/exeat/exeat/internal/mirror"
)

// This file has the presets whose registries come only from asking the tool. The files that the tool has read are
// read again here, to refuse those that a sandbox could have changed.

func (r *reading) golang() {
	if len(r.addToolsAnswer()) == 0 {
		return
	}
	place := environment
	proxies := r.env["GOPROXY"]
	path := cmp.Or(r.env["GOENV"], filepath.Join(r.configDir(), "go/env"))
	for line := range strings.Lines(r.text(path)) {
		if value, ok := strings.CutPrefix(line, "GOPROXY="); ok && r.env["GOPROXY"] == "" {
			place = r.placeOf(path)
			proxies = value
		}
	}
	for proxy := range strings.FieldsFuncSeq(proxies, func(c rune) bool { return c == ',' || c == '|' }) {
		// Go's answer has the proxy, but not its login.
		if strings.Contains(proxy, "://") && strings.Contains(proxy, "@") {
			r.addRegistry(place, proxy)
		}
	}
	r.addNetrcLogins()
}

func (r *reading) conda() {
	if len(r.addToolsAnswer()) == 0 {
		return
	}
	paths := []string{r.env["CONDARC"], r.env["MAMBARC"]}
	for _, dir := range []string{
		r.home, r.absolute("~/.conda"), r.absolute("~/.mamba"), r.configDir() + "/conda", r.configDir() + "/mamba",
		r.env["CONDA_PREFIX"], r.env["CONDA_ROOT"], r.env["MAMBA_ROOT_PREFIX"],
	} {
		dropIns, _ := filepath.Glob(filepath.Join(dir, "condarc.d/*.y*ml")) // A malformed pattern matches nothing.
		paths = append(paths, dropIns...)
		for _, name := range []string{".condarc", "condarc", ".mambarc", "mambarc"} {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	for _, path := range paths {
		if text := r.text(path); strings.Contains(text, "/t/") || loginOrVariable().MatchString(text) {
			r.leaveOut(r.placeOf(path), "any login in a channel's URL (put it in ~/.netrc)")
		}
	}
	r.addNetrcLogins()
}

func (r *reading) apt() {
	// Without this variable apt reads only the system's files.
	if len(r.addToolsAnswer()) == 0 || r.env["APT_CONFIG"] == "" {
		return
	}
	paths, err := mirror.APTSourceFiles(r.finder.Writable...)
	if err != nil {
		r.fail(err)
	}
	for _, path := range append(paths, r.env["APT_CONFIG"]) {
		path, _ = filepath.Abs(path) // If the working directory is gone, so is the file.
		r.text(path)
	}
}
