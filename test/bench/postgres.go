//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netns"
)

const (
	databasePort = "5432"
	bouncerPort  = "6432"
	// copiedRows, of a thousand bytes each, make a gigabyte.
	copiedRows = 1_000_000
	// nobodyID is the user that PostgreSQL runs as. It needs one that has a name.
	nobodyID = 65534
)

const databasePolicy = `version: 1
services:
  db:
    hosts: ["` + brokeredHost + `:` + databasePort + `"]
    protocol: postgres
    allow: ["sql postgres select,insert"]
    credential: {placeholder: PGPASSWORD, user: app, from: {env: API_KEY}}
limits: {time: 2h, requests: 1000000000, upload: 1000GB, download: 100000GB}
canaries: [AWS_SECRET_ACCESS_KEY]
`

// PgBouncer has TLS on both sides, as Exeat has, and keeps a session for each client.
const bouncerConfig = `[databases]
postgres = host=` + brokeredHost + ` port=` + databasePort + `
[pgbouncer]
listen_addr = ` + originAddress + `
listen_port = ` + bouncerPort + `
unix_socket_dir =
pool_mode = session
auth_type = scram-sha-256
auth_file = users.txt
client_tls_sslmode = require
client_tls_cert_file = leaf.pem
client_tls_key_file = leaf.pem
server_tls_sslmode = verify-full
server_tls_ca_file = roots.pem
`

// A databaseRoute is one way to the database.
type databaseRoute struct {
	name    string
	network netns.NsHandle
	env     []string
	// proxy is nil for the direct route.
	proxy *process
}

// measurePostgres prints the rate of pgbench on each route, and the gateway's memory during a large COPY.
func (tb *testbed) measurePostgres(ctx context.Context) error {
	measuresRate := tb.tableFilter.MatchString("pgbench")
	measuresCopy := tb.tableFilter.MatchString("pgcopy")
	if !measuresRate && !measuresCopy {
		return nil
	}
	direct := databaseRoute{name: "direct", network: tb.network, env: []string{"PGPASSWORD=" + tb.origin.secret}}
	server, err := tb.startDatabase(ctx, direct)
	if server != nil {
		defer server.stop()
	}
	if err != nil {
		return err
	}
	g, err := tb.startGatewayWith(ctx, 8000, tb.write("database.yaml", databasePolicy))
	if err != nil {
		return err
	}
	defer g.stop()
	rt, err := g.startTask(ctx, true)
	if err != nil {
		return err
	}
	address, err := tb.lookUpIn(ctx, rt.network, brokeredHost)
	if err != nil {
		return err
	}
	brokered := databaseRoute{name: exeat, network: rt.network, proxy: g.process}
	brokered.env = []string{"PGPASSWORD=" + rt.env["PGPASSWORD"], "PGHOSTADDR=" + address}
	// The first statement loads the parser, which is no part of either figure.
	if _, err := tb.runClient(ctx, brokered, "psql -c 'select 1'"); err != nil {
		return err
	}
	if measuresRate {
		err = tb.measurePgbench(ctx, direct, brokered)
	}
	if measuresCopy && err == nil {
		err = tb.measureCopy(ctx, brokered)
	}
	return err
}

// lookUpIn asks a task's resolver for an address. The testbed's /etc/hosts would give clients the origin's own.
func (tb *testbed) lookUpIn(ctx context.Context, network netns.NsHandle, host string) (string, error) {
	socket, err := tb.dialIn(ctx, network, "udp", gatewayAddress+":53")
	if err != nil {
		return "", err
	}
	defer socket.Close()
	question := new(dns.Msg).SetQuestion(host+".", dns.TypeA)
	answer, _, err := new(dns.Client).ExchangeWithConnContext(ctx, question, &dns.Conn{Conn: socket})
	if err != nil || len(answer.Answer) == 0 {
		return "", errors.Join(errors.New("the gateway gave no address for "+host), err)
	}
	return dns.Field(answer.Answer[0], 1), nil
}

// startDatabase starts PostgreSQL on the load's core, and fills it.
func (tb *testbed) startDatabase(ctx context.Context, direct databaseRoute) (*process, error) {
	const script = `PATH=$0:$PATH
		initdb --no-sync --no-locale -E UTF8 -A scram-sha-256 -U app --pwfile password -D data
		echo 'hostssl all all all scram-sha-256' >data/pg_hba.conf
		exec postgres -F -D data -h ` + originAddress + ` -k '' \
			-c ssl=on -c ssl_cert_file="$PWD/leaf.pem" -c ssl_key_file="$PWD/leaf.pem"`
	tb.write("password", tb.origin.secret)
	log, err := os.CreateTemp(tb.dir, "log-")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{cmd: tb.command(ctx, "/bin/sh", "-ec", script, tb.tools+"/postgresql/bin"), log: log.Name()}
	p.cmd.Stdout = log
	p.cmd.Stderr = log
	mapSelfTo(p.cmd.SysProcAttr, nobodyID)
	if err := tb.startOn(p.cmd, tb.loadCore); err != nil {
		return nil, err
	}
	const fill = `pgbench -i -q; psql -c 'create table sink (line text)'`
	return p, p.await(func() error {
		_, err := tb.runClient(ctx, direct, fill)
		return err
	})
}

// runClient runs a script with PostgreSQL's clients on a route, and returns its output.
func (tb *testbed) runClient(ctx context.Context, route databaseRoute, script string) (string, error) {
	cmd := tb.command(ctx, "/bin/sh", "-ec", "PATH=$0:$PATH; "+script, tb.tools+"/postgresql/bin")
	cmd.Env = append(cmd.Env, "PGHOST="+brokeredHost, "PGUSER=app", "PGDATABASE=postgres", "PGSSLMODE=require")
	cmd.Env = append(cmd.Env, route.env...)
	var output strings.Builder
	cmd.Stdout = &output
	cmd.Stderr = &output
	err := tb.startIn(cmd, route.network)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("%s, %s: %w\n%s", route.name, script, err, &output)
	}
	return output.String(), nil
}

// startIn starts cmd in a network namespace.
func (tb *testbed) startIn(cmd *exec.Cmd, network netns.NsHandle) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := netns.Set(network); err != nil {
		return err
	}
	return errors.Join(cmd.Start(), netns.Set(tb.network))
}

type pgbenchSample struct {
	rate float64
	// cpu is the proxy's time for each transaction.
	cpu time.Duration
}

func (tb *testbed) measurePgbench(ctx context.Context, direct, brokered databaseRoute) error {
	tb.write("users.txt", fmt.Sprintf("%q %q\n", "app", tb.origin.secret))
	bouncer, err := tb.startProcess(ctx, tb.tools+"/debian/usr/sbin/pgbouncer", tb.write("bouncer.ini", bouncerConfig))
	if err != nil {
		return err
	}
	defer bouncer.stop()
	pooled := databaseRoute{name: "PgBouncer", network: tb.network, proxy: bouncer}
	pooled.env = append([]string{"PGPORT=" + bouncerPort}, direct.env...)
	routes := []databaseRoute{direct, pooled, brokered}
	err = bouncer.await(func() error {
		_, err := tb.runClient(ctx, pooled, "psql -c 'select 1'")
		return err
	})
	if err != nil {
		return err
	}
	printHead("pgbench", "pgbench -S -M prepared, with TLS", "route", "clients", "transactions/s", "of PgBouncer's",
		"CPU a transaction")
	for _, clients := range []int{1, 8} {
		samples := make([][]pgbenchSample, len(routes))
		for range tb.rounds {
			for i, route := range routes {
				sample, err := tb.runPgbench(ctx, route, clients)
				if err != nil {
					return err
				}
				samples[i] = append(samples[i], sample)
			}
		}
		rateOf := func(i int) float64 { return median(samples[i], func(s pgbenchSample) float64 { return s.rate }) }
		for i, route := range routes {
			cpu := ""
			if route.proxy != nil {
				cpu = formatDuration(median(samples[i], func(s pgbenchSample) time.Duration { return s.cpu }))
			}
			share := fmt.Sprintf("%.0f%%", 100*rateOf(i)/rateOf(1))
			printRow(route.name, strconv.Itoa(clients), formatRate(rateOf(i)), share, cpu)
		}
	}
	return nil
}

func (tb *testbed) runPgbench(ctx context.Context, route databaseRoute, clients int) (s pgbenchSample, err error) {
	spent := func() time.Duration {
		if route.proxy == nil {
			return 0
		}
		return route.proxy.cpu()
	}
	before := spent()
	seconds := max(1, int(tb.duration.Seconds()))
	output, err := tb.runClient(ctx, route, fmt.Sprintf("pgbench -n -S -M prepared -c %d -T %d", clients, seconds))
	if err != nil {
		return s, err
	}
	figures := regexp.MustCompile(`(?s)actually processed: ([1-9]\d*).*tps = ([\d.]+)`).FindStringSubmatch(output)
	if figures == nil {
		return s, fmt.Errorf("pgbench gave no rate:\n%s", output)
	}
	count, _ := strconv.Atoi(figures[1])
	s.cpu = (spent() - before) / time.Duration(count)
	s.rate, err = strconv.ParseFloat(figures[2], 64)
	return s, err
}

func (tb *testbed) measureCopy(ctx context.Context, route databaseRoute) error {
	printHead("pgcopy", "A COPY of 1 GB through Exeat", "direction", "time", "resident before", "at most")
	// The condition drops each row, so that the disk plays no part.
	const in = `yes "$(printf %%0999d 0)" | head -n %d | psql -c 'copy sink from stdin where line is null'`
	const out = `psql -c "copy (select repeat('0', 999) from generate_series(1, %[1]d)) to stdout" |
		wc -l | grep -x %[1]d`
	for _, direction := range []struct{ name, script string }{{"to the server", in}, {"from the server", out}} {
		before := route.proxy.resident()
		most := before
		began := time.Now()
		done := make(chan error, 1)
		go func() {
			_, err := tb.runClient(ctx, route, fmt.Sprintf(direction.script, copiedRows))
			done <- err
		}()
		for len(done) == 0 {
			time.Sleep(20 * time.Millisecond)
			most = max(most, route.proxy.resident())
		}
		if err := <-done; err != nil {
			return err
		}
		printRow(direction.name, formatDuration(time.Since(began)), formatMegabytes(before), formatMegabytes(most))
	}
	return nil
}
