// Package capture steers a pod's outbound TCP connections to the sidecar with nftables, and tells
// the sidecar where each of them was going. It works on Linux; elsewhere its functions report that.
package capture

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Rules says what to capture.
type Rules struct {
	// ProxyPort is the loopback port that receives captured connections.
	ProxyPort uint16
	// ProxyUID is the sidecar's user. Its connections are left alone, or they would loop.
	ProxyUID uint32
	// Destinations in ExcludePorts or ExcludeCIDRs are left alone too.
	ExcludePorts []PortRange
	ExcludeCIDRs []netip.Prefix
}

// neverCaptured are the link-local ranges and the clouds' metadata addresses. They hand out
// credentials, and some are served by an agent that identifies the caller by its connection.
var neverCaptured = []netip.Prefix{
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("100.100.100.200/32"), // Alibaba Cloud
	netip.MustParsePrefix("168.63.129.16/32"),   // Azure
	netip.MustParsePrefix("fe80::/10"),
	netip.MustParsePrefix("fd00:ec2::/32"),          // AWS
	netip.MustParsePrefix("fd20:ce::254/128"),       // Google Cloud
	netip.MustParsePrefix("fd00:c1::a9fe:a9fe/128"), // Oracle Cloud
}

// MaxExclusions is the longest list of ports or of CIDRs. It keeps the rules within one netlink message.
const MaxExclusions = 64

// PortRange is the ports from First to Last, both included.
type PortRange struct{ First, Last uint16 }

// String returns the form that ParsePorts reads.
func (r PortRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// ParsePorts reads a list such as "5432, 8000-8100".
func ParsePorts(list string) ([]PortRange, error) {
	return parseList(list, func(item string) (PortRange, error) {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
		last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
		if errFirst != nil || errLast != nil || first == 0 || first > last {
			return PortRange{}, fmt.Errorf("%.50q is not a port from 1 to 65535 or a range such as 8000-8100", item)
		}
		return PortRange{uint16(first), uint16(last)}, nil
	})
}

// ParseCIDRs reads a list such as "10.0.0.0/8, 2001:db8::1". A bare address stands for itself.
func ParseCIDRs(list string) ([]netip.Prefix, error) {
	return parseList(list, func(item string) (netip.Prefix, error) {
		prefix, err := netip.ParsePrefix(item)
		if addr, errAddr := netip.ParseAddr(item); errAddr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return prefix, fmt.Errorf("%.50q is not an IP address or a CIDR such as 10.0.0.0/8", item)
		}
		// Connections to an IPv4-mapped address travel as IPv4.
		if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		return prefix, nil
	})
}

// parseList splits at commas and line breaks, and ignores blank items.
func parseList[T any](list string, parse func(string) (T, error)) ([]T, error) {
	var values []T
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		if len(values) == MaxExclusions {
			return nil, fmt.Errorf("the list has more than %d items; merge some into ranges", MaxExclusions)
		}
		value, err := parse(item)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}
