package gateway

import (
	"encoding/json"
	"errors"
	"os"

	"github.com/exeat/exeat/internal/admin"
)

// This file is what the gateways of a fleet know of each other.

// about is what the others show of this gateway, as JSON.
func (s *server) about() string {
	m := admin.Member{Name: s.name, Version: s.options.Version, Policies: s.Policies()}
	m.Host, _ = os.Hostname()
	for _, t := range s.Tasks() {
		m.Connections, m.Leases = m.Connections+t.Session().Connections(), m.Leases+t.Leases()
	}
	about, _ := json.Marshal(m)
	return string(about)
}

// members is empty for no fleet, and for one that cannot be asked.
func (s *server) members() (all []admin.Member) {
	if s.fleet == nil || !s.fleet.Serves() {
		return nil
	}
	members, _ := s.store.Members()
	for _, m := range members {
		var one admin.Member
		_ = json.Unmarshal([]byte(m.About), &one)
		one.Live = m.Live
		all = append(all, one)
	}
	return all
}

// liveness has the name of each gateway that the fleet still knows, and whether it is live.
func (s *server) liveness() (map[string]bool, error) {
	members, err := s.store.Members()
	live := map[string]bool{}
	for _, m := range members {
		live[m.Name] = live[m.Name] || m.Live
	}
	return live, err
}

// isGone takes a gateway to be there if the store does not say.
func (s *server) isGone(name string) bool {
	if s.fleet == nil {
		return isDown(s.options.State, name)
	}
	live, err := s.liveness()
	return err == nil && !live[name]
}

// isForgotten reports whether a fleet has given up on a gateway's coming back.
func (s *server) isForgotten(name string) bool {
	if s.fleet == nil {
		return false
	}
	live, err := s.liveness()
	_, known := live[name]
	return err == nil && !known
}

var errGatewayLost = errors.New("its gateway was lost")

// tidy has the store forget the gateways that have long been gone, and ends the tasks whose
// place is at one of them.
func (s *server) tidy() {
	tasks := s.Tasks()
	_ = s.store.Tidy(lostTime)
	live, err := s.liveness()
	if err != nil {
		return
	}
	for _, t := range tasks {
		if k := s.fleet.copyOf(t.ID()); k != nil && k.task == t && k.row.Token == "" {
			if _, known := live[k.row.Gateway]; !known {
				t.Stop(errGatewayLost)
			}
		}
	}
}
