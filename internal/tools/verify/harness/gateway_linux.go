package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/linux/firewall"
	"github.com/exeat/exeat/internal/mode"
	"github.com/exeat/exeat/internal/netlab"
	"github.com/exeat/exeat/internal/sandboxenv"
)

// The ports of a gateway that serves, out of the way of those that policies name.
const (
	AdminPort   = 29443
	MetricsPort = 29090
	proxyPort   = 29128
)

// lanInterface is the interface on which a router serves its sandboxes.
const lanInterface = "lan0"

// A GatewayConfig is what a gateway is started with.
type GatewayConfig struct {
	// Policy is the text of the policy.
	Policy string
	// Secrets are the variables that the policy's credentials read.
	Secrets    map[string]string
	PublicNets []netip.Prefix
	// ChildPolicy, if set, is the policy of the tasks that [Gateway.StartChildTask] starts.
	ChildPolicy string
	// Variables are added to the gateway's environment, each as NAME=VALUE.
	Variables []string
	// SmallDisk puts the state directory on a file system that [Gateway.FillDisk] can fill.
	SmallDisk bool
	// FewFiles lets each process of the gateway have only [FileLimit] descriptors.
	FewFiles bool
}

// The names of a gateway's policies, and of their files.
const (
	mainPolicy  = "policy"
	childPolicy = "child"
)

// A Gateway is a running gateway with a new state directory. It embeds the sandbox of its first task.
type Gateway struct {
	*Sandbox
	Admin client.Client
	// Policy and Audit are the paths of the policy file and the audit log.
	Policy, Audit string

	lab    *Lab
	config GatewayConfig
	dir    string
	env    []string
	server *process // nil under run
}

// StartGateway starts a gateway and its first sandbox, and returns once the gateway enforces. Only one gateway can
// run in a lab at a time.
func (l *Lab) StartGateway(config GatewayConfig) (*Gateway, error) {
	dir := l.newDir("gateway")
	g := &Gateway{
		Admin:  client.Client{State: filepath.Join(dir, "state")},
		lab:    l,
		config: config,
		dir:    dir,
	}
	g.Policy = g.policyFile(mainPolicy)
	g.Audit = audit.DefaultPath(g.Admin.State)
	g.env = g.environment()
	if err := g.writePolicies(); err != nil {
		return nil, err
	}
	if config.SmallDisk {
		if err := g.mountSmallDisk(); err != nil {
			return nil, err
		}
	}
	var err error
	g.Sandbox, err = g.start()
	if err != nil {
		if g.server != nil {
			g.server.stop(syscall.SIGKILL)
		}
		return nil, fmt.Errorf("the lab's gateway: %w", err)
	}
	return g, nil
}

// environment returns the variables that configure each process of the gateway.
func (g *Gateway) environment() []string {
	var publicNets []string
	for _, network := range g.config.PublicNets {
		publicNets = append(publicNets, network.String())
	}
	settings := []string{
		"EXEAT_STATE=" + g.Admin.State,
		"EXEAT_POLICY=" + g.Policy,
		"EXEAT_PUBLIC_NET=" + strings.Join(publicNets, ","),
		"SSL_CERT_FILE=" + g.lab.rootsPath(),
		"SSL_CERT_DIR=" + g.dir,
	}
	for name, value := range g.config.Secrets {
		settings = append(settings, name+"="+value)
	}
	return slices.Concat(settings, g.config.Variables)
}

func (g *Gateway) policyFile(name string) string {
	return filepath.Join(g.dir, "policies", name+".yaml")
}

func (g *Gateway) writePolicies() error {
	if err := os.Mkdir(filepath.Dir(g.Policy), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(g.Policy, []byte(g.config.Policy), 0o600); err != nil {
		return err
	}
	if g.config.ChildPolicy == "" {
		return nil
	}
	return os.WriteFile(g.policyFile(childPolicy), []byte(g.config.ChildPolicy), 0o600)
}

// launch starts an exeat command in dir, with the gateway's environment and limits.
func (g *Gateway) launch(dir string, args ...string) (*process, error) {
	if g.config.FewFiles {
		args = append([]string{"verify", "few-files", "--"}, args...)
	}
	return g.lab.startProcess(g.lab.command(dir, g.env, args...))
}

func (g *Gateway) exportDir() string { return filepath.Join(g.dir, "export") }

// startServer runs exeat serve, and waits until it is ready.
func (g *Gateway) startServer() (err error) {
	l := g.lab
	access := filepath.Join(g.dir, "access.yaml")
	// No token has this digest.
	people := "version: 1\npeople: {nobody: {role: viewer, token: 'sha256:" + strings.Repeat("0", 64) + "'}}\n"
	if err := os.WriteFile(access, []byte(people), 0o600); err != nil {
		return err
	}
	args := []string{
		"serve", "--mode", l.Mode, "--export", g.exportDir(), "--access", access,
		"--admin", fmt.Sprint(":", AdminPort), "--metrics", fmt.Sprint(":", MetricsPort),
	}
	switch l.Mode {
	case mode.Router:
		args = append(args, "--interface", lanInterface, "--default-policy", mainPolicy)
	case mode.Proxy:
		args = append(args, "--listen", fmt.Sprint("127.0.0.1:", proxyPort))
	}
	if g.config.ChildPolicy != "" {
		args = append(args, "--policy", filepath.Dir(g.Policy))
		if l.Mode == mode.Sidecar {
			args = append(args, "--default-policy", mainPolicy)
		}
	}
	server, err := g.launch(g.dir, args...)
	if err != nil {
		return err
	}
	g.server = server
	return server.awaitReady()
}

// start starts the server, if the mode has one, and returns the first sandbox.
func (g *Gateway) start() (*Sandbox, error) {
	l := g.lab
	if l.Mode == mode.Run {
		return g.StartTask()
	}
	if err := g.startServer(); err != nil {
		return nil, err
	}
	if l.Mode == mode.Proxy {
		return g.StartTask()
	}
	// A sidecar or a router starts the first task by itself, and exports its environment.
	env, err := os.ReadFile(filepath.Join(g.exportDir(), sandboxenv.EnvFile))
	if err != nil {
		return nil, err
	}
	return l.startGuestIn(l.lanNamespace, string(env))
}

// StartUnconfined starts a guest that nothing confines, where the sandbox would be.
func (l *Lab) StartUnconfined() (*Sandbox, error) { return l.startGuestIn(l.lanNamespace, "") }

// startGuestIn starts a guest in a network namespace, where zero means the lab's own. env has one NAME=VALUE on each
// line. The guest gets a user namespace below the lab's, which leaves it no capability over that network.
func (l *Lab) startGuestIn(namespace netns.NsHandle, env string) (*Sandbox, error) {
	variables := strings.FieldsFunc(env, func(c rune) bool { return c == '\n' })
	return l.startSandbox(func(dir string) (guest *process, err error) {
		cmd := l.command(dir, variables, "verify", "guest")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		if namespace == 0 {
			return l.startProcess(cmd)
		}
		err = netlab.InNamespace(namespace, func() (err error) {
			guest, err = l.startProcess(cmd)
			return err
		})
		return guest, err
	})
}

// StartTask starts another task under the same policy, in a sandbox of its own.
func (g *Gateway) StartTask() (*Sandbox, error) { return g.startTaskWith(mainPolicy, "") }

// StartChildTask starts a child of parent's task under [GatewayConfig.ChildPolicy], in a sandbox of its own.
func (g *Gateway) StartChildTask(parent *Sandbox) (*Sandbox, error) {
	return g.startTaskWith(childPolicy, parent.Task())
}

// startTaskWith starts a task under the named policy, and its sandbox. parent is the ID of a task, or empty.
func (g *Gateway) startTaskWith(policy, parent string) (*Sandbox, error) {
	l := g.lab
	if l.Mode == mode.Run {
		args := append([]string{"run", "--policy", g.policyFile(policy), "--read", l.program}, runtimeEnvFlags()...)
		if parent != "" {
			args = append(args, "--parent", parent)
		}
		args = append(args, "--", l.program, "verify", "guest")
		return l.startSandbox(func(dir string) (*process, error) { return g.launch(dir, args...) })
	}
	request := api.StartRequest{Policy: policy}
	request.Parent = parent
	var network netns.NsHandle
	if l.Mode != mode.Proxy {
		var err error
		network, err = netlab.NewNamespace()
		if err != nil {
			return nil, err
		}
		// The namespace stays open, since the task ends with its path.
		request.NetNS = fmt.Sprint("/proc/1/fd/", int(network))
	}
	started, err := g.Admin.Start(context.Background(), request)
	if err != nil {
		return nil, err
	}
	return l.startGuestIn(network, sandboxenv.Lines(started.Env))
}

// runtimeEnvFlags returns the flags of exeat run that pass [RuntimeEnv] into a sandbox.
func runtimeEnvFlags() (flags []string) {
	for _, variable := range RuntimeEnv() {
		flags = append(flags, "--env", variable)
	}
	return flags
}

// InFirewallNamespace calls do in the network namespace that has the gateway's table.
func (g *Gateway) InFirewallNamespace(do func() error) error {
	if g.server != nil {
		return do()
	}
	network, err := g.Namespace()
	if err != nil {
		return err
	}
	defer network.Close()
	return netlab.InNamespace(network, do)
}

// Crash ends the gateway with SIGKILL.
func (g *Gateway) Crash() { cmp.Or(g.server, g.process).stop(syscall.SIGKILL) }

// Restart starts a gateway again after it has ended, on the same state directory. A server's sandboxes stay as
// they are. Under exeat run there is a new sandbox, with a new task.
func (g *Gateway) Restart() error {
	if g.server != nil {
		return g.startServer()
	}
	g.Sandbox.Close()
	box, err := g.StartTask()
	if err == nil {
		g.Sandbox = box
	}
	return err
}

// Close stops the gateway and removes its firewall, so that the lab can start another.
func (g *Gateway) Close() error {
	if g.config.SmallDisk {
		defer g.unmountSmallDisk()
	}
	g.Sandbox.Close()
	if g.server == nil {
		return nil
	}
	g.server.stop(syscall.SIGINT)
	if g.lab.Mode == mode.Proxy {
		return nil
	}
	return firewall.Remove()
}

// IsRefusedByKillSwitch reports whether an error from [Gateway.StartTask] is the kill switch's refusal.
func IsRefusedByKillSwitch(err error) bool {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem.Status == http.StatusLocked
	}
	// Under exeat run only the process's output shows the cause, since it has one exit status for all failures of
	// its own.
	return strings.Contains(err.Error(), "exeat resume")
}
