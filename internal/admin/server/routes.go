package server

import (
	"net/http"

	"github.com/exeat/exeat/internal/admin/auth"
)

// A listenerSet is a set of kinds of listener.
type listenerSet uint8

const (
	socketListener listenerSet = 1 << iota
	tlsListener
	probeListener

	apiListeners = socketListener | tlsListener
	allListeners = apiListeners | probeListener
)

// A route is one call of the API. docs/openapi.yaml describes each.
type route struct {
	method, path string
	listeners    listenerSet
	// role is the lowest that may make the call. With None, no token is needed.
	role auth.Role
	// allowsJobs lets a CI job make the call too, for a task of its own.
	allowsJobs bool
	serve      func(*call) error
}

// routes returns the table of all calls.
func routes() []route {
	const withJobs, noJobs = true, false
	return []route{
		{"GET", "/healthz", allListeners, auth.None, noJobs, (*call).healthz},
		{"GET", "/readyz", allListeners, auth.None, noJobs, (*call).readyz},
		{"GET", "/metrics", allListeners, auth.Viewer, noJobs, (*call).metrics},
		{"GET", "/v1/status", apiListeners, auth.Viewer, noJobs, withJSON((*call).status)},
		{"GET", "/v1/policies", apiListeners, auth.Viewer, noJobs, withJSON((*call).policies)},

		{"GET", "/v1/tasks", apiListeners, auth.Viewer, noJobs, withJSON((*call).listTasks)},
		{"POST", "/v1/tasks", apiListeners, auth.Admin, withJobs, withJSON((*call).startTask)},
		{"GET", "/v1/tasks/{id}", apiListeners, auth.Viewer, noJobs, withJSON((*call).showTask)},
		{"DELETE", "/v1/tasks/{id}", apiListeners, auth.Admin, withJobs, withJSON((*call).endTask)},
		{"GET", "/v1/tasks/{id}/policy", apiListeners, auth.Viewer, noJobs, withJSON((*call).showPolicy)},

		// A grant changes what a task's policy allows, as a reload does. An approver only applies that policy.
		{"POST", "/v1/tasks/{id}/grants", apiListeners, auth.Admin, noJobs, withJSON((*call).grant)},
		{"GET", "/v1/tasks/{id}/refusals", apiListeners, auth.Viewer, noJobs, withJSON((*call).listRefusals)},
		{"DELETE", "/v1/tasks/{id}/refusals/{refusal}", apiListeners, auth.Admin, noJobs, withJSON((*call).decline)},

		{"GET", "/v1/approvals", apiListeners, auth.Viewer, noJobs, withJSON((*call).listApprovals)},
		{"GET", "/v1/approvals/{id}", apiListeners, auth.Approver, noJobs, withJSON((*call).showApproval)},
		{"POST", "/v1/approvals/{id}/approve", apiListeners, auth.Approver, noJobs, withJSON((*call).approve)},
		{"POST", "/v1/approvals/{id}/reject", apiListeners, auth.Approver, noJobs, withJSON((*call).reject)},

		{"POST", "/v1/kill", apiListeners, auth.Admin, noJobs, withJSON((*call).kill)},
		{"POST", "/v1/resume", apiListeners, auth.Admin, noJobs, withJSON((*call).resume)},
		{"POST", "/v1/reload", apiListeners, auth.Admin, noJobs, withJSON((*call).reload)},

		// These are how the processes of one state directory talk to each other.
		{"POST", "/v1/switch/follow", socketListener, auth.Admin, noJobs, withJSON((*call).followSwitch)},
		{"POST", "/v1/ca/follow", socketListener, auth.Admin, noJobs, withJSON((*call).followCA)},
		{"POST", "/v1/tasks/{id}/loans", socketListener, auth.Admin, noJobs, (*call).linkChild},
		{"POST", "/v1/loans/{id}", socketListener, auth.Admin, noJobs, withJSON((*call).chargeChild)},
	}
}

// withJSON adapts a handler that takes and returns JSON. The whole body is read before the handler runs.
func withJSON[In, Out any](handle func(*call, In) (Out, error)) func(*call) error {
	return func(c *call) error {
		in, err := Decode[In](c.w, c.r)
		if err != nil {
			return err
		}
		out, err := handle(c, in)
		if err != nil {
			return err
		}
		writeJSON(c.w, http.StatusOK, out)
		return nil
	}
}
