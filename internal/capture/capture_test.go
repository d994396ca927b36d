package capture

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseLists(t *testing.T) {
	ports := func(list string) (string, error) { v, err := ParsePorts(list); return fmt.Sprint(v), err }
	cidrs := func(list string) (string, error) { v, err := ParseCIDRs(list); return fmt.Sprint(v), err }
	for _, c := range []struct {
		parse              func(string) (string, error)
		list, want, reason string
	}{
		{parse: ports, list: "", want: "[]"},
		{parse: ports, list: " 5432 ,8000 - 8100,\r\n65535,", want: "[5432 8000-8100 65535]"},
		{parse: ports, list: "80,0", reason: `"0" is not a port`},
		{parse: ports, list: "65536", reason: `"65536" is not a port`},
		{parse: ports, list: "90-80", reason: `"90-80" is not a port`},
		{parse: ports, list: "http", reason: `"http" is not a port`},
		{parse: ports, list: strings.Repeat("1,", MaxExclusions+1), reason: "more than 64 items"},
		{parse: cidrs, list: "10.1.2.3/8, 192.0.2.1\n2001:DB8::/32", want: "[10.0.0.0/8 192.0.2.1/32 2001:db8::/32]"},
		{parse: cidrs, list: "::ffff:192.0.2.0/120", want: "[192.0.2.0/24]"},
		{parse: cidrs, list: "10.0.0.0/33", reason: `"10.0.0.0/33" is not an IP address`},
		{parse: cidrs, list: "db.example", reason: `"db.example" is not an IP address`},
	} {
		got, err := c.parse(c.list)
		if c.reason == "" && (err != nil || got != c.want) || c.reason != "" && !strings.Contains(fmt.Sprint(err), c.reason) {
			t.Errorf("%q gave %s, %v; want %s%s", c.list, got, err, c.want, c.reason)
		}
	}
}

// The webhook prints what it parsed for the init container to parse again, and a failure there would stop the pod.
func FuzzListsRoundTrip(f *testing.F) {
	for _, seed := range []string{"80, 90-100", "10.0.0.1/8,::1", "::ffff:1.2.3.4/90", "fe80::1%eth0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		roundTrip(t, ParsePorts, list)
		roundTrip(t, ParseCIDRs, list)
	})
}

func roundTrip[T interface {
	comparable
	fmt.Stringer
}](t *testing.T, parse func(string) ([]T, error), list string) {
	values, _ := parse(list)
	for _, value := range values {
		if again, err := parse(value.String()); err != nil || len(again) != 1 || again[0] != value {
			t.Errorf("%v, from %q, reads back as %v, %v", value, list, again, err)
		}
	}
}
