package run

import "github.com/exeat/exeat/internal/termkeys"

// Terminal says how a run uses the user's terminal, if it has one.
type Terminal struct {
	// Hotkey opens the refusals and approvals that wait. If it is zero, the run is unattended.
	Hotkey termkeys.Key
	// DivertLines is set if notices and diagnostics go to a terminal. It has their lines go to a function instead.
	DivertLines func(to func(line string))
}
