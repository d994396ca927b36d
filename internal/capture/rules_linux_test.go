//go:build peers

package capture

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// podNetwork has a link that leads nowhere, and refuses whatever would go out on it.
const podNetwork = `set -e
ip link set lo up
ip link add eth0 type veth peer name void
ip link set eth0 up; ip link set void up
ip addr add 198.51.100.2/24 dev eth0; ip route add default dev eth0
ip addr add 2001:db8:1::2/64 dev eth0 nodad; ip -6 route add default dev eth0
nft 'add table inet outside; add chain inet outside out { type filter hook output priority 0; };
  add rule inet outside out ip daddr 192.0.2.0/24 meta l4proto tcp reject with tcp reset;
  add rule inet outside out ip6 daddr 2001:db8:2::/48 meta l4proto tcp reject with tcp reset'`

// inPod runs the test's body in a process with a network namespace of its own. It needs root, ip and nft.
func inPod(t *testing.T, body func()) {
	if os.Getenv("FUSEBOX_TEST_POD") == t.Name() {
		shell(t, podNetwork)
		body()
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), "FUSEBOX_TEST_POD="+t.Name())
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if output, err := child.CombinedOutput(); err != nil {
		t.Fatalf("in a new network namespace: %v\n%s", err, output)
	}
}

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-c", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func install(t *testing.T, rules Rules) {
	t.Helper()
	if err := Install(rules); err != nil {
		t.Fatal(err)
	}
}

// captured dials the address, and reports whether the proxy's port got the connection with that address as its destination.
func captured(t *testing.T, address string) bool {
	t.Helper()
	target, proxy := netip.MustParseAddrPort(address), "127.0.0.1:4750"
	if target.Addr().Is6() {
		proxy = "[::1]:4750"
	}
	listener := must(net.Listen("tcp", proxy))
	defer listener.Close()
	client, err := net.DialTimeout("tcp", address, 20*time.Second)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return false
	}
	defer must(client, err).Close()
	accepted := must(listener.Accept()).(*net.TCPConn)
	defer accepted.Close()
	file := must(accepted.File())
	defer file.Close()
	fd := int(file.Fd())
	allocations := testing.AllocsPerRun(10, func() {
		if got, err := OriginalDestination(fd, target.Addr().Is6()); got != target {
			t.Fatalf("original destination = %v, %v; want %v", got, err, target)
		}
	})
	if allocations != 0 {
		t.Errorf("OriginalDestination allocates %v times", allocations)
	}
	return true
}

var plain = Rules{ProxyPort: 4750, ProxyUID: 47500}

func TestCapturesAllButTheExclusions(t *testing.T) {
	inPod(t, func() {
		rules := plain
		rules.ExcludePorts = must(ParsePorts("5432,8000-8300"))
		rules.ExcludeCIDRs = must(ParseCIDRs("192.0.2.128/25,2001:db8:2:1::/64"))
		install(t, rules)
		for address, want := range map[string]bool{
			"192.0.2.1:80": true, "[2001:db8:2::1]:80": true, "192.0.2.127:65535": true,
			"192.0.2.1:7999": true, "192.0.2.1:8000": false, "192.0.2.1:8300": false, "192.0.2.1:8301": true,
			"192.0.2.1:5432": false, "[2001:db8:2::1]:5432": false,
			"192.0.2.128:80": false, "[2001:db8:2:1::1]:80": false,
			"127.0.0.1:80": false, "127.0.0.2:80": false, "[::1]:80": false,
			"198.51.100.2:80": false, "[2001:db8:1::2]:80": false,
		} {
			if got := captured(t, address); got != want {
				t.Errorf("%s: captured = %v, want %v", address, got, want)
			}
		}
	})
}

func TestLeavesTheProxysOwnConnectionsAlone(t *testing.T) {
	inPod(t, func() {
		install(t, Rules{ProxyPort: 4750, ProxyUID: uint32(os.Getuid())})
		if captured(t, "192.0.2.1:80") || captured(t, "[2001:db8:2::1]:80") {
			t.Error("the proxy's connection came back to the proxy")
		}
		if !Active(4750) {
			t.Error("the proxy's user does not see the rules as active")
		}
	})
}

func TestActiveNeedsRulesForThatPort(t *testing.T) {
	inPod(t, func() {
		before := Active(4750)
		install(t, plain)
		if right, wrong := Active(4750), Active(4752); before || !right || wrong {
			t.Errorf("Active = %v without rules, %v with them, %v for another port", before, right, wrong)
		}
	})
}

// The link-local and metadata addresses are checked by reading the rules, and never dialled.
func TestRulesReadAsIntendedAfterASecondRun(t *testing.T) {
	inPod(t, func() {
		longest := plain
		for i := range MaxExclusions {
			longest.ExcludePorts = append(longest.ExcludePorts, PortRange{uint16(i + 1), uint16(i + 2)})
			longest.ExcludeCIDRs = append(longest.ExcludeCIDRs, netip.MustParsePrefix(fmt.Sprintf("2001:db8:3:%x::/64", i)))
		}
		install(t, longest)
		install(t, plain)
		got := shell(t, "nft -n list table ip fusebox; nft -n list table ip6 fusebox")
		const want = `table ip fusebox {
	chain output {
		type nat hook output priority -100; policy accept;
		ip daddr 127.251.18.142 meta l4proto 6 redirect
		meta skuid 47500 return
		oif "lo" return
		ip daddr 169.254.0.0/16 return
		ip daddr 100.100.100.200 return
		ip daddr 168.63.129.16 return
		tcp flags 0x2 / 0x2,0x10 redirect to :4750
	}
}
table ip6 fusebox {
	chain output {
		type nat hook output priority -100; policy accept;
		meta skuid 47500 return
		oif "lo" return
		ip6 daddr fe80::/10 return
		ip6 daddr fd00:ec2::/32 return
		ip6 daddr fd20:ce::254 return
		ip6 daddr fd00:c1::a9fe:a9fe return
		tcp flags 0x2 / 0x2,0x10 redirect to :4750
	}
}
`
		// Versions of nft differ in how they print masks.
		tidy := strings.NewReplacer("0x2 / 0x2,0x10", "syn", "& (0x2 | 0x10) == 0x2", "syn", "/32 return", " return", "/128 return", " return", "/32 meta", " meta")
		if tidy.Replace(got) != tidy.Replace(want) {
			t.Errorf("the rules are\n%s\nwant\n%s", got, want)
		}
	})
}

func TestPodWithoutIPv6(t *testing.T) {
	inPod(t, func() {
		shell(t, "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")
		install(t, plain)
		if tables := shell(t, "nft list tables"); strings.Contains(tables, "ip6 fusebox") {
			t.Errorf("there are IPv6 rules, but no ::1 for them to lead to:\n%s", tables)
		}
		if !captured(t, "192.0.2.1:80") {
			t.Error("IPv4 is not captured")
		}
	})
}
