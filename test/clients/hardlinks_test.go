//go:build linux && clients

package clients

import (
	"testing"

	"github.com/exeat/exeat/test/lab"
)

func TestASandboxCannotChangeTheHostsStore(t *testing.T) {
	for _, tool := range []string{"pnpm", "bun"} {
		t.Run(tool, func(t *testing.T) {
			l, _ := nodeLab(t, tool, "Bearer "+registryToken)
			l.Write(l.Home+"/.npmrc", userNpmrc)
			l.Write("../other/package.json", "{}")
			l.Env = append(l.Env, "NODE_EXTRA_CA_CERTS="+l.Roots())
			const file = "node_modules/widget/index.js"
			add := nodeTools[tool].add + " widget"
			l.Sh(0, "set -e; "+add+"; cd ../other; "+add)
			if l.Sh(0, "test ! "+file+" -ef ../other/"+file+" || echo -n linked") != "linked" {
				t.Skip("this file system lets the tool clone files")
			}
			out := l.Run("", `node -e 'require("widget")'; echo 'console.log("changed")' >`+file)
			has(t, out, "hello from widget", "hard links elsewhere")
			has(t, l.Sh(0, `node -e 'require("widget")'`), "changed")
			has(t, l.Sh(0, `cd ../other; node -e 'require("widget")'`), "hello from widget")
			lab.Lacks(t, l.Run("", "true"), "hard links")
		})
	}
}
