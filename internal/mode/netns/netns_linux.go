package netns

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/exeat/exeat/dns"
	"github.com/exeat/exeat/internal/linux/firewall"
	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/task/manager"
	"github.com/exeat/exeat/rules"
)

// Prepare opens and checks the namespace that a task is to join, and notes its identity in stored. The
// resolver makes the gateway's own look-ups.
func Prepare(stored *state.Sandbox, resolver *net.Resolver) (manager.Attachment, error) {
	namespace, err := sandbox.OpenNamespace(stored.NetNS)
	if err != nil {
		return manager.Attachment{}, err
	}
	// A restored task must not join a later namespace at the same path.
	if stored.Namespace != "" && stored.Namespace != namespace.ID {
		namespace.Close()
		return manager.Attachment{}, errors.New("its network namespace is gone")
	}
	stored.Namespace = namespace.ID

	attach := func(t *task.Task) error {
		network, err := namespace.Join(t.Policy().IPv6Hosts())
		if err != nil {
			namespace.Close()
			return err
		}
		t.Go(func() {
			defer namespace.Close()
			var serving sync.WaitGroup
			defer serving.Wait()
			Serve(t.Context(), &serving, network, t, resolver)
			if why := namespace.Watch(t.Context()); why != nil {
				t.Stop(why)
			}
		})
		return nil
	}
	cancel := func() { namespace.Close() }
	return manager.Attachment{Attach: attach, Cancel: cancel, NamespaceCookie: namespace.Cookie}, nil
}

// Serve starts the goroutines that answer a task's namespace, and adds them to serving. They return when
// ctx ends.
func Serve(
	ctx context.Context, serving *sync.WaitGroup, network sandbox.Network, t *task.Task, resolver *net.Resolver,
) {
	// No packet can leave such a namespace, so names can have addresses that look public.
	t.UseStandInNetwork(rules.EnclosedNetwork())
	names := &dns.Server{Task: t.DNS(), Gateway: rules.EnclosedGateway(), Resolver: resolver}
	if !network.IsJoined {
		machine := dns.ThisMachine()
		names.Machine = machine
		t.QualifyNames(func(host rules.Host) rules.Host { return machine.Qualify(t.Policy(), host) })
	}
	serving.Go(func() { names.ServeUDP(ctx, network.DNSPackets) })
	serving.Go(func() { names.ServeTCP(ctx, network.DNSStreams) })
	for _, l := range network.Proxies {
		serving.Go(func() { t.Session().ServeTransparent(ctx, l) })
	}
	record := func(r firewall.Rejection) {
		if r.Folded > 0 {
			t.RecordPacketCount(r.Folded)
		} else {
			t.RecordPacket(r.Protocol, r.To)
		}
	}
	serving.Go(func() { firewall.Watch(ctx, network.Rejections, record) })
}
