package task

import (
	"context"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// The proxy looks for this interface at run time, and would refuse protocols postgres and ssh without it.
var _ proxy.InterceptingTask = proxyTask{}

func (t proxyTask) Placeholder(service *rules.Service) string { return t.broker.Placeholder(service) }

func (t proxyTask) LeaseAccount(
	ctx context.Context, service *rules.Service, dest rules.Destination,
) (name, user string, _ *source.Lease, _ error) {
	account, err := t.broker.LeaseAccount(ctx, service, dest)
	return account.Credential, account.User, account.Lease, err
}

func (t proxyTask) NewFilter(service *rules.Service, dest rules.Destination) proxy.Filter {
	return t.broker.NewFilter(service, dest)
}
