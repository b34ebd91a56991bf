package gitwire

import (
	"bytes"
	"strconv"
	"strings"
)

// ReadReport returns the refs that a server has accepted, from the start of its response to a push
// (gitprotocol-pack, "Report Status"). isWhole is false if the response has no report, or only part of one.
func ReadReport(response []byte) (accepted []string, isWhole bool) {
	packets, isWhole := splitPackets(response)
	if len(packets) > 0 && !bytes.HasPrefix(packets[0], []byte("unpack ")) {
		packets, isWhole = splitPackets(dataBand(packets))
	}
	if len(packets) == 0 || !bytes.HasPrefix(packets[0], []byte("unpack ")) {
		return nil, false
	}
	for _, packet := range packets[1:] {
		ref, isAccepted := strings.CutPrefix(strings.TrimSuffix(string(packet), "\n"), "ok ")
		if isAccepted && validRef(ref) {
			accepted = append(accepted, ref)
		}
	}
	return accepted, isWhole
}

// dataBand joins what the packets of a side-band carry, without the progress and error messages.
func dataBand(packets [][]byte) (data []byte) {
	for _, packet := range packets {
		if rest, isData := bytes.CutPrefix(packet, []byte{1}); isData {
			data = append(data, rest...)
		}
	}
	return data
}

// splitPackets returns the payloads of the pkt-lines before a flush, and whether it has reached one. The last
// payload is left out if it is cut short.
func splitPackets(data []byte) (payloads [][]byte, isFlushed bool) {
	for len(data) >= lengthSize {
		length, err := strconv.ParseUint(string(data[:lengthSize]), 16, 16)
		if err != nil || length < lengthSize || int(length) > len(data) {
			return payloads, err == nil && length == 0
		}
		payloads = append(payloads, data[lengthSize:length])
		data = data[length:]
	}
	return payloads, false
}
