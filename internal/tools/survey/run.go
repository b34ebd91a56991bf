package survey

import (
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/keyfile"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/ports"
)

// These bound the lists under the run key.
const (
	maxHidden = 100
	maxPorts  = 30
)

// addRun adds the run key. Only exeat run accepts it, so it is a comment unless it hides a file.
func (d *drafter) addRun(policyDir string) {
	d.Policy += "# Flags of exeat run. Other modes reject this key.\n"
	if hidden := d.project.keyFiles(); len(hidden) > 0 {
		d.Policy += "run:\n  hide:   # These seem to hold keys, and git does not track them.\n"
		for _, name := range hidden {
			d.Policy += "    - " + strconv.QuoteToASCII(d.project.pathFrom(policyDir, name)) + "\n"
			d.found("hides %s, which seems to hold keys", shown(name))
		}
	} else {
		d.Policy += "# run:\n#   hide: [.env]\n"
	}
	published, server := d.project.devServerPorts()
	local, compose := d.project.composePorts()
	// A port cannot lead both ways.
	local = slices.DeleteFunc(local, func(port string) bool { return slices.Contains(published, port) })
	d.proposePorts("localhost", local, "lets the command reach the ports that "+shown(compose)+" publishes")
	d.proposePorts("publish", published, "lets your browser reach the development server of "+shown(server))
	d.Policy += "\n"
}

// proposePorts adds a key with ports as a comment, if there are any.
func (d *drafter) proposePorts(key string, list []string, effect string) {
	if len(list) == 0 {
		return
	}
	setting := fmt.Sprintf("%s: [%s]", key, strings.Join(list[:min(len(list), maxPorts)], ", "))
	// Taking away "# " leaves a valid line.
	d.Policy += "#   " + setting + "   # This " + effect + ".\n"
	d.found("not enabled: %s, which %s", setting, effect)
}

// keyFiles lists the files that seem to hold keys and that git does not track.
func (p *project) keyFiles() []string {
	var found []string
	for _, name := range slices.Concat(p.paths, p.aside) {
		// A name that YAML or a policy would read otherwise cannot be written. A run warns of such a file.
		isPlain := strings.ToValidUTF8(name, "") == name && shown(name) == name && !strings.ContainsAny(name, "$*?[")
		if !isPlain || !keyfile.MayHoldKeys(path.Base(name)) || keyfile.IsExample(name) {
			continue
		}
		if len(found) == maxHidden {
			p.isPartial = true
			break
		}
		if keyfile.HoldsKeys(p.text(name)) {
			found = append(found, name)
		}
	}
	if len(found) == 0 {
		return nil
	}
	tracked := p.gitFiles(append([]string{"--cached", "--recurse-submodules", "--"}, found...)...)
	return slices.DeleteFunc(found, func(name string) bool { return tracked[name] })
}

// pathFrom returns the path of one of the project's files for a policy in dir.
func (p *project) pathFrom(dir, name string) string {
	// If the working directory is gone, the project has no files.
	base, _ := filepath.Abs(dir)
	target, _ := filepath.Abs(filepath.Join(p.dir, name))
	relative, _ := filepath.Rel(base, target)
	if strings.HasPrefix(relative, "~") {
		return "./" + relative
	}
	return relative
}

var composeFiles = []string{"compose.y*ml", "compose.*.y*ml", "docker-compose*.y*ml"}

// variableDefault matches a variable in a Compose file, and gives its default.
var variableDefault = lazy.Regexp(`\$\{\w+:?-([^}]*)\}`)

// composePorts lists the TCP ports and ranges that the project's Compose files publish on this machine, with
// the first file that has one.
func (p *project) composePorts() (found []string, file string) {
	for _, name := range p.named(composeFiles...) {
		var document map[string]any
		if err := yaml.Unmarshal([]byte(p.text(name)), &document); err != nil {
			continue
		}
		for _, entry := range descend(document, []string{"services", "*", "ports"}) {
			port := publishedPort(entry)
			_, err := ports.ParseLocalhost(port)
			if err != nil || len(found) == maxPorts || slices.Contains(found, port) {
				continue
			}
			if len(found) == 0 {
				file = name
			}
			found = append(found, port)
		}
	}
	return found, file
}

// publishedPort returns the machine's side of an entry under "ports", which is [ADDRESS:]OUTSIDE:INSIDE or a mapping.
func publishedPort(entry any) string {
	if long, ok := entry.(map[string]any); ok {
		entry = fmt.Sprint(long["published"], ":0/", long["protocol"])
	}
	text := variableDefault().ReplaceAllString(fmt.Sprint(entry), "$1")
	parts := strings.Split(text, ":")
	if len(parts) < 2 || strings.HasSuffix(text, "/udp") {
		return ""
	}
	return strings.TrimSpace(parts[len(parts)-2])
}

// devServers has the usual port of each development server, by its program.
var devServers = map[string]string{
	"vite": "5173", "next": "3000", "nuxt": "3000", "nuxi": "3000", "react-scripts": "3000", "docusaurus": "3000",
	"astro": "4321", "ng": "4200", "gatsby": "8000", "webpack-dev-server": "8080", "vue-cli-service": "8080",
	"parcel": "1234", "wrangler": "8787",
}

var portFlag = lazy.Regexp(`(?:--port|\s-p)[ =](\d+)`)

// devServerPorts lists the ports of the project's development servers, with the first file that has one.
func (p *project) devServerPorts() (found []string, file string) {
	for _, name := range p.named("package.json", "manage.py") {
		port := "8000" // Django's
		if path.Base(name) == "package.json" {
			port = devServerPort(p.text(name))
		}
		if _, err := ports.ParsePublish(port); err != nil || len(found) == maxPorts || slices.Contains(found, port) {
			continue
		}
		if len(found) == 0 {
			file = name
		}
		found = append(found, port)
	}
	return found, file
}

// devServerPort returns the port of the server that a package.json starts, or "".
func devServerPort(text string) string {
	var manifest struct{ Scripts map[string]string }
	if err := json.Unmarshal([]byte(text), &manifest); err != nil {
		return ""
	}
	for _, name := range []string{"dev", "develop", "serve", "start"} {
		script := manifest.Scripts[name]
		for _, word := range strings.Fields(script) {
			if devServers[word] == "" {
				continue
			}
			if match := portFlag().FindStringSubmatch(script); match != nil {
				return match[1]
			}
			return devServers[word]
		}
	}
	return ""
}
