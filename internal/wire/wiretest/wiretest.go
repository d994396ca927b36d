// Package wiretest builds resolved config for tests of the data plane, which cannot call the controller.
package wiretest

import (
	"net/netip"
	"time"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Key names the policy and the Service that this package builds.
const Key = "shop/payments"

// Rules returns rules like a default policy's, without jitter.
func Rules() *wire.Rules {
	return &wire.Rules{
		Breaker: &wire.Breaker{
			WindowDuration: int64(time.Minute), FailureRatePercent: 50, MinimumCalls: 20,
			BackoffInitial: int64(30 * time.Second), BackoffMultiplier: 2, BackoffMax: int64(5 * time.Minute), BackoffResetAfter: int64(time.Minute),
			Probes: 3, Successes: 2,
		},
		Failures: &wire.Failures{
			HttpStatuses:   []*wire.StatusRange{{First: 500, Last: 599}},
			GrpcCodes:      []uint32{2, 4, 13, 14, 15},
			AbandonedAfter: int64(250 * time.Millisecond),
		},
		Timeouts: &wire.Timeouts{Connect: int64(2 * time.Second), Response: int64(10 * time.Second), ResponseIsDefault: true},
	}
}

// Policy returns a policy with Rules and the default ejection.
func Policy() *wire.Policy {
	return &wire.Policy{Key: Key, Uid: "uid", Generation: 1, Rules: Rules(), Ejection: &wire.Ejection{ConsecutiveFailures: 5, MaxPercent: 50}}
}

// Service returns a Service under Policy, at a cluster address, with ready endpoints.
func Service(cluster netip.AddrPort, endpoints ...netip.AddrPort) *wire.Service {
	port := &wire.Port{Number: uint32(cluster.Port()), Policy: Key}
	for _, e := range endpoints {
		port.Endpoints = append(port.Endpoints, &wire.Endpoint{Ips: []string{e.Addr().String()}, Port: uint32(e.Port()), Ready: true, Name: e.String()})
	}
	return &wire.Service{
		Key: Key, ClusterIps: []string{cluster.Addr().String()}, Ports: []*wire.Port{port},
		Hosts: []string{"payments", "payments.shop", "payments.shop.svc", "payments.shop.svc.cluster.local"},
	}
}

// Update returns an update that sets a policy and its Services.
func Update(policy *wire.Policy, services ...*wire.Service) *wire.Update {
	return &wire.Update{Policies: []*wire.Policy{policy}, Services: services}
}
