// Package ports reads the TCP ports and port ranges that lead into and out of the sandbox of exeat run.
package ports

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Max is the most ports that one run forwards in each direction. Each takes a socket or two.
const Max = 1024

// dnsPort is taken in every sandbox by the gateway's resolver.
const dnsPort = 53

// A Mapping is a port on the machine's loopback that leads to one on the sandbox's.
type Mapping struct{ Outside, Inside uint16 }

// ParseLocalhost returns the ports of PORT or FIRST-LAST.
func ParseLocalhost(text string) ([]uint16, error) {
	ports, err := parseRange(text, "write a port from 1 to 65535, or a range as in 3000-3010")
	if err != nil {
		return nil, err
	}
	if ports[0] <= dnsPort && dnsPort <= ports[len(ports)-1] {
		return nil, errors.New("port 53 always leads to the gateway's resolver; leave it out")
	}
	return ports, nil
}

// ParsePublish returns the mappings of PORT or OUTSIDE:INSIDE. Either may be a range.
func ParsePublish(text string) ([]Mapping, error) {
	const usage = "write a port from 1 to 65535, or two as in 8080:3000, or ranges as in 3000-3010"
	outsideText, insideText, hasBoth := strings.Cut(text, ":")
	if !hasBoth {
		insideText = outsideText
	}
	outside, err := parseRange(outsideText, usage)
	if err != nil {
		return nil, err
	}
	inside, err := parseRange(insideText, usage)
	if err != nil {
		return nil, err
	}
	if len(outside) != len(inside) {
		return nil, fmt.Errorf("that is %d outside and %d inside; write as many ports on each side",
			len(outside), len(inside))
	}
	mappings := make([]Mapping, len(outside))
	for i := range mappings {
		mappings[i] = Mapping{Outside: outside[i], Inside: inside[i]}
	}
	return mappings, nil
}

// parseRange returns at least one port, in rising order. The error for text that is no range is usage.
func parseRange(text, usage string) ([]uint16, error) {
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || last < first {
		return nil, errors.New(usage)
	}
	if last-first >= Max {
		return nil, fmt.Errorf("a run forwards at most %d ports; write a shorter range", Max)
	}
	var ports []uint16
	for port := first; port <= last; port++ {
		ports = append(ports, uint16(port))
	}
	return ports, nil
}
