package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	tableName = "fusebox"
	// loopbackIndex is the interface that carries traffic to loopback and to the pod's own addresses.
	loopbackIndex = 1

	tcpSYN, tcpACK = 0x02, 0x10
)

// Install puts the rules in force in this network namespace, replacing any from an earlier run.
// Each IP family is one transaction, so a kernel that cannot translate IPv6 still captures IPv4.
func Install(rules Rules) error {
	err := replaceTable(nftables.TableFamilyIPv4, rules.chain(false))
	if err != nil {
		return fmt.Errorf("install the IPv4 rules: %w", err)
	}
	// Captured IPv6 connections go to ::1. Without that address they would all be refused.
	listener, err := net.ListenTCP("tcp6", &net.TCPAddr{IP: net.IPv6loopback})
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAFNOSUPPORT) {
		return nil
	}
	if err == nil {
		listener.Close()
		err = replaceTable(nftables.TableFamilyIPv6, rules.chain(true))
	}
	if err != nil {
		return fmt.Errorf("install the IPv6 rules (IPv4 is captured): %w", err)
	}
	return nil
}

func replaceTable(family nftables.TableFamily, rules []rule) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	// Deleting a table that does not exist would fail the transaction, hence the first add.
	table := conn.AddTable(&nftables.Table{Family: family, Name: tableName})
	conn.DelTable(table)
	conn.AddTable(table)
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "output", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
	})
	for _, r := range rules {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: r})
	}
	return conn.Flush()
}

// A rule is a list of conditions followed by an action. All of them work on register 1.
type rule = []expr.Any

func (r Rules) chain(ipv6 bool) []rule {
	leaveAlone := rule{&expr.Verdict{Kind: expr.VerdictReturn}}
	isTCP := metaIs(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_TCP})

	var chain []rule
	add := func(parts ...rule) { chain = append(chain, slices.Concat(parts...)) }
	if !ipv6 {
		add(destinationIn(netip.PrefixFrom(marker(r.ProxyPort), 32)), isTCP, rule{&expr.Redir{}})
	}
	add(metaIs(expr.MetaKeySKUID, binary.NativeEndian.AppendUint32(nil, r.ProxyUID)), leaveAlone)
	add(metaIs(expr.MetaKeyOIF, binary.NativeEndian.AppendUint32(nil, loopbackIndex)), leaveAlone)
	for _, prefix := range slices.Concat(neverCaptured, r.ExcludeCIDRs) {
		if prefix.Addr().Is6() == ipv6 {
			add(destinationIn(prefix), leaveAlone)
		}
	}
	for _, ports := range r.ExcludePorts {
		add(isTCP, portIn(ports), leaveAlone)
	}
	add(isTCP, opensConnection(), redirectTo(r.ProxyPort))
	return chain
}

func metaIs(key expr.MetaKey, value []byte) rule {
	return rule{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}

func destinationIn(prefix netip.Prefix) rule {
	offset, addr := uint32(16), prefix.Addr()
	if addr.Is6() {
		offset = 24
	}
	return headerIs(expr.PayloadBaseNetworkHeader, offset, net.CIDRMask(prefix.Bits(), addr.BitLen()), addr.AsSlice())
}

// opensConnection matches a first SYN. The kernel also offers the chain any packet of a connection
// that it has forgotten, such as a long-idle inbound one, and redirecting that would reset it.
func opensConnection() rule {
	return headerIs(expr.PayloadBaseTransportHeader, 13, []byte{tcpSYN | tcpACK}, []byte{tcpSYN})
}

func headerIs(base expr.PayloadBase, offset uint32, mask, value []byte) rule {
	size := uint32(len(value))
	return rule{
		&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: mask, Xor: make([]byte, size)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value},
	}
}

func portIn(ports PortRange) rule {
	return rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: portBytes(ports.First), ToData: portBytes(ports.Last)},
	}
}

func redirectTo(port uint16) rule {
	return rule{&expr.Immediate{Register: 1, Data: portBytes(port)}, &expr.Redir{RegisterProtoMin: 1}}
}

func portBytes(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }
