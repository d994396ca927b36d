package guard

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

type service struct {
	config     *wire.Service
	clusterIPs []netip.Addr
	ports      []*port
	resolved   []netip.Addr // of the external name
	places     []place      // where it has claims
}

// port is one port of a Service under one policy. It outlasts changes to its endpoints.
type port struct {
	service   *service
	number    uint16
	policyKey string
	declared  wire.Protocol
	seen      wire.Protocol

	endpoints []*endpoint
	ready     []*endpoint
	cursor    int
}

func (s *service) external() bool { return s.config.GetExternalName() != "" }

func (g *Guard) setService(config *wire.Service) {
	s := g.services[config.GetKey()]
	if s == nil {
		s = &service{}
		g.services[config.GetKey()] = s
	}
	if s.config.GetExternalName() != config.GetExternalName() {
		s.resolved = nil
	}
	g.unclaim(s)
	s.config, s.clusterIPs = config, parseAddrs(config.GetClusterIps())
	g.setPorts(s, config.GetPorts())
	g.claim(s)
}

func (g *Guard) removeService(key string) {
	if s := g.services[key]; s != nil {
		delete(g.services, key)
		g.unclaim(s)
		g.setPorts(s, nil)
	}
}

func (g *Guard) setPorts(s *service, configs []*wire.Port) {
	old := s.ports
	s.ports = nil
	for _, config := range configs {
		p := &port{service: s, number: portNumber(config.GetNumber()), policyKey: config.GetPolicy(), cursor: int(g.random() * (1 << 20))}
		if i := slices.IndexFunc(old, func(o *port) bool { return o.number == p.number && o.policyKey == p.policyKey }); i >= 0 {
			p = old[i]
			old = slices.Delete(old, i, i+1)
		}
		p.declared = config.GetProtocol()
		g.setEndpoints(p, config.GetEndpoints())
		s.ports = append(s.ports, p)
	}
	for _, p := range old {
		g.setEndpoints(p, nil)
	}
}

// ExternalNames returns the hosts whose addresses Resolved wants to hear.
func (g *Guard) ExternalNames() []string {
	names := map[string]bool{}
	for _, s := range g.services {
		if s.config.GetClaimsExternalName() {
			names[s.config.GetExternalName()] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// Resolved gives the addresses of an external name, by which calls without a Host or SNI are matched.
func (g *Guard) Resolved(name string, addrs []netip.Addr) {
	for _, s := range g.services {
		if s.config.GetExternalName() == name && !slices.Equal(s.resolved, addrs) {
			g.unclaim(s)
			s.resolved = addrs
			g.claim(s)
			g.invalidate()
		}
	}
}

// A place is an address or a host name, with a port. Port 0 stands for all.
type place struct {
	addr netip.Addr
	host string
	port uint16
}

// anyExternal stands for the hosts of all ExternalName Services. No real host is in capitals once it is clean.
const anyExternal = "EXTERNAL"

// basis is why a Service claims a place. Lower is stronger.
type basis uint8

const (
	ownName basis = iota // a cluster IP or a Service's DNS name: no other Service can have it
	headlessEndpoint
	otherEndpoint
	externalName
	externalAddress
)

type claim struct {
	basis    basis
	port     *port
	endpoint *endpoint
}

type claims map[place][]claim

func (g *Guard) claim(s *service) {
	for _, p := range s.ports {
		add := func(at place, basis basis, e *endpoint) {
			g.claims[at] = append(g.claims[at], claim{basis, p, e})
			s.places = append(s.places, at)
		}
		for _, ip := range s.clusterIPs {
			add(place{addr: ip, port: p.number}, ownName, nil)
		}
		for _, host := range s.config.GetHosts() {
			add(place{host: host, port: p.number}, ownName, nil)
		}
		byPod := otherEndpoint
		if len(s.clusterIPs) == 0 {
			byPod = headlessEndpoint
		}
		for _, e := range p.endpoints {
			for _, addr := range e.upstreams[0].Addrs {
				add(place{addr: addr.Addr(), port: addr.Port()}, byPod, e)
			}
		}
		if s.external() {
			add(place{host: anyExternal, port: p.number}, externalName, nil)
		}
		if s.config.GetClaimsExternalName() {
			add(place{host: CleanHost(s.config.GetExternalName()), port: p.number}, externalName, nil)
			for _, ip := range s.resolved {
				add(place{addr: ip, port: p.number}, externalAddress, nil)
			}
		}
	}
}

func (g *Guard) unclaim(s *service) {
	for _, at := range s.places {
		g.claims[at] = slices.DeleteFunc(g.claims[at], func(c claim) bool { return c.port.service == s })
		if len(g.claims[at]) == 0 {
			delete(g.claims, at)
		}
	}
	s.places = s.places[:0]
}

// lookup returns the strongest claim on a place; its port is nil if there is none.
func (g *Guard) lookup(at place) (best claim) {
	for _, at := range [...]place{at, {at.addr, at.host, 0}} {
		for _, c := range g.claims[at] {
			if g.policies[c.port.policyKey] != nil && (best.port == nil || g.compare(c, best) < 0) {
				best = c
			}
		}
	}
	return best
}

func (g *Guard) compare(a, b claim) int {
	tier := func(c claim) int {
		switch {
		case c.basis == ownName:
			return 0
		case g.policies[c.port.policyKey].config.GetDryRun():
			return 2
		default:
			return 1
		}
	}
	return cmp.Or(
		cmp.Compare(tier(a), tier(b)),
		cmp.Compare(a.basis, b.basis),
		cmp.Compare(a.port.service.config.GetKey(), b.port.service.config.GetKey()),
	)
}

func parseAddrs(ips []string) []netip.Addr {
	addrs := make([]netip.Addr, 0, len(ips))
	for _, ip := range ips {
		if addr, err := netip.ParseAddr(ip); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}

func withPort(ips []netip.Addr, port uint16) []netip.AddrPort {
	addrs := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		addrs[i] = netip.AddrPortFrom(ip, port)
	}
	return addrs
}

func portNumber(n uint32) uint16 { return uint16(n & 0xffff) }
