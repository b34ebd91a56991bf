//go:build linux

// Bench measures the built exeat beside other proxies, in a network namespace with no route out, and prints
// the benchmark tables of the manual as Markdown.
//
// "make bench" runs it. It needs Linux, two idle cores, and the programs that scripts/bench.sh fetches with
// micromamba and Debian's apt-get.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"
)

// options holds the command-line flags.
type options struct {
	exeat, tools             string
	rounds                   int
	duration                 time.Duration
	tableFilter, proxyFilter *regexp.Regexp
}

func main() {
	o := options{tableFilter: regexp.MustCompile(""), proxyFilter: regexp.MustCompile("")}
	flag.StringVar(&o.exeat, "exeat", "", "the program to measure")
	flag.StringVar(&o.tools, "tools", "", "where scripts/bench.sh put the others")
	flag.IntVar(&o.rounds, "rounds", 5, "how often each figure is taken")
	flag.DurationVar(&o.duration, "time", time.Second, "how long one load is measured")
	flag.TextVar(o.tableFilter, "only", o.tableFilter, "a `regexp` for the keys of the tables to make")
	flag.TextVar(o.proxyFilter, "who", o.proxyFilter, "a `regexp` for the names of the proxies to start")
	flag.Parse()

	var err error
	switch {
	case flag.Arg(0) == goproxyRole:
		err = serveGoproxy(flag.Arg(1))
	case o.exeat == "" || o.tools == "" || o.rounds < 1 || flag.NArg() > 0:
		flag.Usage()
		os.Exit(2)
	case os.Getenv(dirVariable) == "":
		err = runIsolated()
	default:
		err = measureAll(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// measureAll builds the testbed and prints each selected table. It runs inside the new namespaces.
func measureAll(o options) (err error) {
	o.exeat, err = filepath.Abs(o.exeat)
	if err != nil {
		return err
	}
	o.tools, err = filepath.Abs(o.tools)
	if err != nil {
		return err
	}
	tb, err := newTestbed(o)
	if err != nil {
		return err
	}
	ctx := context.Background()
	measurements := []func(context.Context) error{
		tb.measureTools,
		tb.measureModel,
		tb.measureWorkloads,
		tb.measureEvents,
		tb.measureLookups,
		tb.measurePostgres,
		tb.measureSSHPush,
		tb.measureMemory,
		tb.measureStart,
	}
	for _, measure := range measurements {
		if err := measure(ctx); err != nil {
			return err
		}
	}
	return nil
}
