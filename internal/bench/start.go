//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"time"
)

// startsPerRound are of each command.
const startsPerRound = 20

// measureStart gives both commands both cores. The first run, which makes the state, is left out.
func (s *site) measureStart(ctx context.Context) error {
	const key = "start"
	if !s.only.MatchString(key) || !s.who.MatchString(exeat) {
		return nil
	}
	if err := os.MkdirAll(s.path("work"), 0o755); err != nil {
		return err
	}
	commands := [][]string{{"unshare", "-Urnmpf", "true"}, {s.exeat, "run", "--", "true"}}
	times := make([][]time.Duration, len(commands))
	for run := range 1 + s.rounds*startsPerRound {
		for i, words := range commands {
			took, err := s.timeCommand(ctx, words)
			if err != nil {
				return err
			}
			if run > 0 {
				times[i] = append(times[i], took)
			}
		}
	}
	printHead(key, "From start to exit", "command", "time", "× unshare")
	for i, words := range commands {
		took := quantile(times[i], .5)
		printRow("`"+strings.Replace(strings.Join(words, " "), s.exeat, "exeat", 1)+"`", short(took), fmt.Sprintf("%.1f", float64(took)/float64(quantile(times[0], .5))))
	}
	return nil
}

// timeCommand first lets the kernel clear away the namespaces of the run before.
func (s *site) timeCommand(ctx context.Context, words []string) (time.Duration, error) {
	var said bytes.Buffer
	cmd := s.command(ctx, words[0], words[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = s.path("work"), cmd.Env[:2], &said
	time.Sleep(50 * time.Millisecond)
	began := time.Now()
	err := s.startOn(cmd, s.proxyCore, s.loadCore)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", words, err, &said)
	}
	return time.Since(began), nil
}
