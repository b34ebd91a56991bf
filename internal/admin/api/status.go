package api

import (
	"time"

	"github.com/exeat/exeat/internal/killswitch"
)

// Status describes the state of one gateway.
type Status struct {
	// Mode is run, proxy, sidecar or router.
	Mode    string    `json:"mode"`
	Version string    `json:"version"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	Ready   bool      `json:"ready"`
	// Problems lists the reasons why the gateway is not ready.
	Problems []string            `json:"problems,omitempty"`
	Switch   killswitch.Position `json:"switch"`

	Listen string `json:"listen,omitempty"`
	// Interfaces are those that a router guards.
	Interfaces []string `json:"interfaces,omitempty"`
	Admin      string   `json:"admin,omitempty"`
	Metrics    string   `json:"metrics,omitempty"`
	Audit      string   `json:"audit"`
	Policies   []string `json:"policies,omitempty"`

	Tasks       int `json:"tasks"`
	Connections int `json:"connections"`
	Leases      int `json:"leases"`
	Approvals   int `json:"approvals"`
	// Revocations counts the pending revocations of tasks which have ended.
	Revocations int `json:"revocations"`

	// Vault is "up", or what is wrong. It is empty until a task's policy names Vault.
	Vault        string    `json:"vault,omitempty"`
	CAExpires    time.Time `json:"ca_expires,omitzero"`
	AdminExpires time.Time `json:"admin_certificate_expires,omitzero"`

	// Fleet lists every gateway that shares the store, this one included. Tasks, Approvals and Switch
	// then describe the whole fleet.
	Fleet []Member `json:"fleet,omitempty"`
}

// A Member is a gateway of a fleet, as it last described itself.
type Member struct {
	Name    string `json:"name"`
	Host    string `json:"host"`
	Version string `json:"version"`
	// Live is false for one that has stopped, or is lost.
	Live        bool     `json:"live"`
	Policies    []string `json:"policies,omitempty"`
	Connections int      `json:"connections"`
	Leases      int      `json:"leases"`
}

// VaultUp is the value of [Status.Vault] while Vault answers, is unsealed and has not refused the login.
const VaultUp = "up"
