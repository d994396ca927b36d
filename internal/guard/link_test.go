package guard

import (
	"net/netip"
	"testing"

	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

var outside = netip.MustParseAddrPort("192.0.2.7:443")

func external(claims bool) *wire.Service {
	return &wire.Service{
		Key: wiretest.Key, Hosts: []string{"payments"}, ExternalName: "api.example.com", ClaimsExternalName: claims,
		Ports: []*wire.Port{{Policy: wiretest.Key}},
	}
}

func TestMatchingAServiceInTheCluster(t *testing.T) {
	w := newWorld(t)
	for name, tc := range map[string]struct {
		link *Link
		want bool
	}{
		"its cluster IP":          {w.Captured(clusterIP), true},
		"another port of that":    {w.Captured(netip.AddrPortFrom(clusterIP.Addr(), 81)), false},
		"a pod's target port":     {w.Captured(pods[0]), true},
		"another port of the pod": {w.Captured(netip.AddrPortFrom(pods[0].Addr(), 80)), false},
		"another address":         {w.Captured(backupIP), false},
		"its name, by proxy":      {w.Proxied("Payments.Shop.svc.", 80, nil), true},
		"an alias, by proxy":      {w.Proxied("alias", 80, []netip.AddrPort{clusterIP}), true},
		"another name, by proxy":  {w.Proxied("payments.other", 80, nil), false},
	} {
		equal(t, name, tc.link.Outlook("payments").Guarded, tc.want)
	}
}

func TestMatchingAnExternalName(t *testing.T) {
	for _, tc := range []struct {
		claims bool
		to     netip.AddrPort
		name   string
		want   bool
	}{
		{true, backupIP, "API.example.com:443", true},
		{true, backupIP, "payments", true},
		{true, outside, "", true},
		{true, outside, "192.0.2.7", true},
		{true, outside, "neighbour.example.com", false},
		{true, backupIP, "", false},
		{false, outside, "payments", true},
		{false, outside, "api.example.com", false},
		{false, outside, "", false},
	} {
		w := newWorld(t)
		w.setServices(external(tc.claims))
		w.Resolved("api.example.com", []netip.Addr{outside.Addr()})
		equal(t, "names to resolve", len(w.ExternalNames()) == 1, tc.claims)
		if got := w.Captured(tc.to).Outlook(tc.name).Guarded; got != tc.want {
			t.Errorf("%+v: guarded is %v", tc, got)
		}
	}
}

func TestNamesMatterOnlyOnThePortsOfAnExternalName(t *testing.T) {
	w, service := newWorld(t), external(true)
	service.Ports[0].Number = 443
	w.setServices(service)
	for to, want := range map[netip.AddrPort]bool{outside: true, backupIP: false} {
		link := w.Captured(to)
		link.Outlook("")
		equal(t, to.String(), link.Named(), want)
	}
}

func TestAPodOfTwoServicesMeetsTheEnforcedPolicy(t *testing.T) {
	w := newWorld(t, dryRun)
	other, service := wiretest.Policy(), wiretest.Service(backupIP, pods[0])
	other.Key, service.Key, service.Ports[0].Policy = "shop/zebra", "shop/zebra", "shop/zebra"
	w.Apply(wiretest.Update(other, service))
	equal(t, "at the pod, and at the dry run's cluster IP", []bool{w.Captured(pods[0]).Outlook("").Enforced, w.link.Outlook("").Enforced}, []bool{true, false})
}

func TestADualStackServiceTriesTheCallersFamilyFirst(t *testing.T) {
	w := newWorld(t)
	clusterIP6, pod6 := netip.MustParseAddrPort("[fd00::10]:80"), netip.MustParseAddrPort("[fd01::1]:8080")
	service := wiretest.Service(clusterIP, pods[0])
	service.ClusterIps = append(service.ClusterIps, "fd00::10")
	service.Ports[0].Endpoints[0].Ips = []string{"fd01::1", "10.0.0.1"}
	w.setServices(service)
	addrs := func(to netip.AddrPort) []netip.AddrPort { return w.start(w.Captured(to), Request{}).sends[0].Addrs }
	equal(t, "IPv4", addrs(clusterIP), []netip.AddrPort{pods[0], pod6})
	equal(t, "IPv6", addrs(clusterIP6), []netip.AddrPort{pod6, pods[0]})
	w.SetConnected(false)
	equal(t, "IPv6 without the manager", addrs(clusterIP6), []netip.AddrPort{clusterIP6, clusterIP})
}

func TestTLSIsOriginatedUnlessTheAppSpeaksIt(t *testing.T) {
	w := newWorld(t, func(p *wire.Policy) {
		p.Tls = &wire.Tls{Port: 443, ServerName: "api.example.com", Ca: []byte("no PEM")}
	})
	w.setServices(external(true))
	link := w.Proxied("payments", 80, nil)
	to := w.start(link, Request{}).sends[0]
	equal(t, "host, authority and name", []string{to.Host, to.Authority, to.TLS.ServerName}, []string{"api.example.com", "api.example.com", "api.example.com"})
	equal(t, "the port", to.Port, 443)
	equal(t, "it falls back to the public roots", to.TLS.RootCAs == nil, false)
	equal(t, "it wraps TLS twice", w.start(link, Request{Kind: TCP, Encrypted: true}).sends[0].TLS != nil, false)
}

func TestAPolicyReachesAndLeavesAnOpenConnection(t *testing.T) {
	w := newWorld(t)
	w.Apply(&wire.Update{RemovedPolicies: []string{wiretest.Key}})
	w.calls(30, 500)
	equal(t, "with no policy", w.get("/").respond(500).want(500).to(), clusterIP)
	w.edit()
	w.trip()
	w.Apply(&wire.Update{RemovedServices: []string{wiretest.Key}})
	w.get("/").respond(200).want(200)
}
