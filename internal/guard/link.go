package guard

import (
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Upstream is somewhere to connect to. It does not change once it is handed out.
type Upstream struct {
	// Addrs are tried in order. If there are none, Host is resolved.
	Addrs []netip.AddrPort
	Host  string
	Port  uint16
	// TLS is set if the sidecar is to wrap the connection.
	TLS *tls.Config
	// Authority, if set, replaces the request's Host: an outside server does not know a Service's name.
	Authority string
}

// Same reports whether a connection to u serves for o.
func (u *Upstream) Same(o *Upstream) bool {
	switch {
	case u == o:
		return true
	case u.TLS != o.TLS:
		return false
	case len(u.Addrs) > 0 && len(o.Addrs) > 0:
		return u.Addrs[0] == o.Addrs[0]
	default:
		return u.Host != "" && u.Host == o.Host && u.Port == o.Port
	}
}

// Link is the guard's side of one client connection: where the app wanted to go, and which endpoint serves it.
type Link struct {
	guard    *Guard
	original Upstream
	proxied  bool

	version uint64
	fixed   claim  // what the destination alone says
	askName bool   // the Host or SNI has the last word
	name    string // the latest of those
	binding *binding
}

// binding joins a link to the policy that it meets.
type binding struct {
	port          *port
	policy        *policy
	named         *endpoint // the pod that the app chose itself
	direct        *Upstream // the original address
	family        int       // index into endpoint.upstreams
	current, home *endpoint // home is where it was before an ejection
}

// Captured returns the link of a connection that was redirected on its way to addr.
func (g *Guard) Captured(addr netip.AddrPort) *Link {
	return &Link{guard: g, original: Upstream{Addrs: []netip.AddrPort{addr}, Port: addr.Port()}}
}

// Proxied returns the link of a client that asked for a host by name. Addrs is empty if the name is not resolved.
func (g *Guard) Proxied(host string, port uint16, addrs []netip.AddrPort) *Link {
	return &Link{guard: g, original: Upstream{Addrs: addrs, Host: CleanHost(host), Port: port}, proxied: true}
}

// CleanHost reduces a Host header or DNS name to the form in which names are compared.
func CleanHost(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(host, "[]"), "."))
}

// match returns the binding for a call that carries the given Host or SNI, if any; nil if it meets no policy.
func (l *Link) match(name string) *binding {
	if l.version != l.guard.version || l.askName && name != l.name {
		l.rematch(name)
	}
	return l.binding
}

func (l *Link) rematch(name string) {
	g, to := l.guard, &l.original
	l.version, l.fixed = g.version, claim{}
	if to.Host != "" {
		l.fixed = g.lookup(place{host: to.Host, port: to.Port})
	}
	if l.fixed.port == nil && len(to.Addrs) > 0 {
		l.fixed = g.lookup(place{addr: to.Addrs[0].Addr(), port: to.Port})
	}
	found := l.fixed
	// Many hosts share an outside address, so it counts only if the call carries no name.
	vague := found.port == nil || found.basis == externalAddress
	if l.askName = vague && !isName(to.Host) && g.lookup(place{host: anyExternal, port: to.Port}).port != nil; l.askName {
		l.name = strings.Clone(name)
		if host := CleanHost(name); isName(host) {
			if found = g.lookup(place{host: host, port: to.Port}); found.port != nil && !found.port.service.external() {
				found = claim{}
			}
		}
	} else if vague {
		found = claim{}
	}
	l.bind(found)
}

func isName(host string) bool {
	if host == "" {
		return false
	}
	_, err := netip.ParseAddr(host)
	return err != nil
}

func (l *Link) bind(c claim) {
	if c.port == nil || l.guard.policies[c.port.policyKey].bypassed() {
		l.binding = nil
		return
	}
	p := l.guard.policies[c.port.policyKey]
	if b := l.binding; b == nil || b.port != c.port || b.policy != p {
		l.binding = &binding{port: c.port, policy: p}
	}
	b := l.binding
	b.named, b.direct = c.endpoint, l.direct(c)
	if len(l.original.Addrs) > 0 && l.original.Addrs[0].Addr().Is6() {
		b.family = 1
	}
}

// direct is the original address, with what the config knows beyond it: a name's addresses, and the other IP family.
func (l *Link) direct(c claim) *Upstream {
	s, to := c.port.service, &l.original
	switch {
	case len(to.Addrs) == 0 && s.external():
		return &Upstream{Host: s.config.GetExternalName(), Port: to.Port}
	case c.basis != ownName || len(s.clusterIPs) <= len(to.Addrs):
		return to
	}
	addrs := withPort(s.clusterIPs, to.Port)
	if len(to.Addrs) > 0 && addrs[0] != to.Addrs[0] {
		slices.Reverse(addrs)
	}
	return &Upstream{Addrs: addrs, Host: to.Host, Port: to.Port}
}

// balances reports whether the sidecar chooses the endpoint.
func (b *binding) balances() bool {
	config := b.policy.config
	return b.named == nil && b.port.number != 0 && !b.port.service.config.GetClusterBalances() &&
		!config.GetDryRun() && config.GetTls().GetPort() == 0
}

// choose returns where the next attempt goes, and the endpoint if that is known.
// A connection stays with its endpoint for as long as that is usable.
func (b *binding) choose(avoid *endpoint) (*Upstream, *endpoint) {
	if !b.balances() {
		return b.direct, b.named
	}
	fresh := b.policy.guard.connected
	if fresh && b.home.usable() && b.home != avoid {
		b.current, b.home = b.home, nil
	}
	if !b.current.usable() || b.current == avoid {
		if b.current != nil && b.current.ejectedBy != nil && b.home == nil {
			b.home = b.current
		}
		if b.current = nil; fresh {
			b.current = b.port.next(avoid)
		}
	}
	if b.current == nil {
		return b.direct, nil
	}
	return &b.current.upstreams[b.family], b.current
}

// hasOther reports whether a second dial might reach another endpoint than failed, which is nil if unknown.
func (b *binding) hasOther(failed *endpoint) bool {
	switch {
	case b.named != nil:
		return false
	case failed == nil:
		return len(b.port.ready) > 1
	default:
		return !b.policy.guard.connected || !failed.ready ||
			slices.ContainsFunc(b.port.ready, func(e *endpoint) bool { return e != failed && e.usable() })
	}
}

func (b *binding) originates() bool { return b.policy.tls != nil && !b.policy.config.GetDryRun() }

// secured is u with the policy's TLS around it.
func (b *binding) secured(u *Upstream) *Upstream {
	secure := *u
	secure.TLS = b.policy.tls
	if port := portNumber(b.policy.config.GetTls().GetPort()); port != 0 {
		secure.Port, secure.Addrs = port, nil
		for _, addr := range u.Addrs {
			secure.Addrs = append(secure.Addrs, netip.AddrPortFrom(addr.Addr(), port))
		}
	}
	if b.port.service.external() {
		secure.Authority = secure.TLS.ServerName
	}
	return &secure
}

// Outlook is what the proxy needs to know about a connection before it has a call to start.
type Outlook struct {
	// Guarded is set if it meets a policy. The fields below it are set only then.
	Guarded bool
	// Enforced is set if that policy may change traffic.
	Enforced bool
	// Declared is the port's protocol by config, and Seen by its latest connection.
	Declared, Seen wire.Protocol
	// State is that of the breaker which judges connections.
	State breaker.State
	// Originates is set if the sidecar adds TLS, and so cannot dial before it knows the protocol.
	Originates bool
	// Pinned is set if the app, not the sidecar, must find another address when this one fails.
	Pinned bool
}

// Outlook describes the policy that a call with the given Host or SNI, or none, would meet.
func (l *Link) Outlook(name string) Outlook {
	b := l.match(name)
	if b == nil {
		return Outlook{}
	}
	enforced := !b.policy.config.GetDryRun()
	return Outlook{
		Guarded: true, Enforced: enforced,
		Declared: b.port.declared, Seen: b.port.seen,
		State:      b.policy.routes[len(b.policy.routes)-1].breaker.State(l.guard.clock.Now()),
		Originates: b.originates(),
		Pinned:     b.named != nil || !enforced || b.port.service.external(),
	}
}

// Named reports whether a Host or SNI could change the outlook.
func (l *Link) Named() bool { return l.askName }

// Saw records the protocol that a connection turned out to speak.
func (l *Link) Saw(protocol wire.Protocol) {
	b := l.binding
	if b == nil {
		return
	}
	b.port.seen = protocol
	if level := protocol == wire.Protocol_PROTOCOL_TCP; level != b.policy.connectionLevel {
		b.policy.connectionLevel = level
		b.policy.guard.touch()
	}
}

// Likely returns where the next call will go, so that the proxy can dial before it knows the protocol.
func (l *Link) Likely() *Upstream {
	if l.binding == nil {
		return &l.original
	}
	u, _ := l.binding.choose(nil)
	return u
}

// Lost says that the connection to u is gone, which frees the link to choose anew.
func (l *Link) Lost(u *Upstream) {
	if b := l.binding; b != nil && b.current != nil && len(u.Addrs) > 0 && u.Addrs[0] == b.current.upstreams[b.family].Addrs[0] {
		b.current = nil
	}
}
