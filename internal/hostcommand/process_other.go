//go:build !linux

package hostcommand

import "os/exec"

// Only exeat run lends out its terminal, and that needs Linux.

type terminal struct{}

func openTerminal() *terminal { return nil }

func (*terminal) lendTo(*exec.Cmd) {}

func (*terminal) takeBack() {}

func killWithParent(*exec.Cmd) (release func()) { return func() {} }
