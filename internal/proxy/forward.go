package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox-dev/fusebox/internal/guard"
)

// maxParked bounds the connections kept for hosts that a client has called earlier.
const maxParked = 16

var errNotProxyRequest = errors.New("this port is a proxy: it takes CONNECT, and requests for a whole URL")

// forwarder is the state of a client that uses us as its HTTP proxy. Such a client sends requests for any host
// down one connection, so the upstreams of the other hosts are parked, not closed.
type forwarder struct {
	origin    string      // scheme and authority of conn.link
	tls       *tls.Config // set if the scheme is https
	resolving context.CancelFunc
	failure   error // of the latest lookup
	doubted   bool  // an attempt on conn.link has failed, so its name may lead elsewhere by now
	parked    []parking
}

type parking struct {
	origin string
	tls    *tls.Config
	link   *guard.Link
	up     *upstream
}

// steer points the session at the host of the request. It reports false if the request is not to start now.
func (s *h1) steer() bool {
	f := s.forward
	origin, path := splitTarget(s.request.Target)
	if s.isConnect {
		origin = "//" + s.request.Target
	}
	if origin != f.origin || origin == "" || f.doubted && s.up == nil {
		if err := s.turnTo(origin); err != nil {
			s.refuse(http.StatusBadRequest, err)
			return false
		}
	}
	switch {
	case f.resolving != nil:
		return false
	case f.failure != nil:
		s.unresolved()
		return false
	case s.isConnect:
		s.client.Skip(s.unsent)
		s.client.Write([]byte("HTTP/1.1 200 Connection established\r\n\r\n"))
		s.handOver(s.newTunnel(sniffing))
		return false
	}
	if s.view.Target = path; !strings.HasPrefix(path, "/") {
		s.view.Target = "/" + path
	}
	return true
}

// splitTarget cuts an absolute-form target before its path. Origin is empty for any other form.
func splitTarget(target string) (origin, path string) {
	scheme, rest, ok := strings.Cut(target, "://")
	if !ok || strings.ContainsAny(scheme, "/?") {
		return "", target
	}
	end := len(target)
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		end -= len(rest) - i
	}
	return target[:end], target[end:]
}

func (s *h1) turnTo(origin string) error {
	f := s.forward
	if s.up != nil {
		f.parked = append(f.parked, parking{f.origin, f.tls, s.link, s.up})
		s.up = nil
	}
	f.origin, f.tls, f.doubted = "", nil, false
	if i := slices.IndexFunc(f.parked, func(p parking) bool { return p.origin == origin && p.usable() }); i >= 0 {
		f.origin, f.tls, s.link, s.up = f.parked[i].origin, f.parked[i].tls, f.parked[i].link, f.parked[i].up
		f.parked = slices.Delete(f.parked, i, i+1)
		return nil
	}
	s.tidy(false)

	origin = strings.Clone(origin)
	host, port, secure, err := parseOrigin(origin)
	if err != nil {
		return err
	}
	if f.origin = origin; secure {
		f.tls = &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	}
	s.locate(host, port)
	return nil
}

func parseOrigin(origin string) (host string, port uint16, secure bool, err error) {
	u, err := url.Parse(origin)
	if err != nil || u.Hostname() == "" {
		return "", 0, false, errNotProxyRequest
	}
	digits := u.Port()
	switch {
	case u.Scheme != "" && u.Scheme != "http" && u.Scheme != "https":
		return "", 0, false, fmt.Errorf("the scheme %q is not http or https", u.Scheme)
	case digits != "":
	case u.Scheme == "http":
		digits = "80"
	default:
		digits = "443"
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, false, fmt.Errorf("the port %q is out of range", digits)
	}
	return u.Hostname(), uint16(n), u.Scheme == "https", nil
}

// locate makes the link for a host. A name that no policy knows is resolved first, since its address may meet one.
func (s *h1) locate(host string, port uint16) {
	g, f := s.proxy.guard, s.forward
	if ip, err := netip.ParseAddr(host); err == nil {
		s.link = g.Proxied(host, port, []netip.AddrPort{netip.AddrPortFrom(ip.Unmap(), port)})
		return
	}
	if s.link = g.Proxied(host, port, nil); s.link.Outlook("").Guarded {
		return
	}
	f.resolving = s.resolve(host, port, func(addrs []netip.AddrPort, err error) {
		f.resolving()
		f.resolving, f.failure, s.link = nil, err, g.Proxied(host, port, addrs)
	})
}

func (s *h1) unresolved() {
	answer := refusal(http.StatusBadGateway, s.forward.failure, false)
	answer.Headers = append(answer.Headers, guard.Header{Name: "Fusebox-Reason", Value: guard.ReasonConnect.String()})
	s.forward.origin, s.forward.failure = "", nil
	s.request.Close = s.request.Close || s.isConnect
	s.Reply(answer)
}

// secure adds TLS for a client that asked for an https URL without CONNECT.
func (f *forwarder) secure(to *guard.Upstream) *guard.Upstream {
	if f.tls == nil || to.TLS != nil {
		return to
	}
	secure := *to
	secure.TLS = f.tls
	return &secure
}

func (p parking) usable() bool {
	return p.up.ready && len(p.up.sock.Peek()) == 0 && !p.up.sock.PeerClosed()
}

// tidy closes upstreams that their servers have closed. The client's connection is not theirs, so it stays.
func (s *h1) tidy(currentLost bool) {
	f := s.forward
	if currentLost {
		s.dropUpstream()
		f.origin = "" // its name is resolved anew
	}
	excess := len(f.parked) - maxParked
	f.parked = slices.DeleteFunc(f.parked, func(p parking) bool {
		if excess--; excess < 0 && p.usable() {
			return false
		}
		p.up.discard()
		return true
	})
}

func (f *forwarder) close() {
	if f.resolving != nil {
		f.resolving()
	}
	for _, p := range f.parked {
		p.up.discard()
	}
	f.parked = nil
}
