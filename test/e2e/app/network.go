//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"net/http"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/fusebox-dev/fusebox/test/app"
)

// Offsets in the TCP header.
const (
	sourcePort      = 0
	destinationPort = 2
	tcpFlags        = 13
)

func handleNetwork(mux *http.ServeMux) {
	app.DropAll.Handle(mux, func(_ context.Context, port uint16) (app.None, error) { return app.None{}, drop(port, false) })
	app.DropOld.Handle(mux, func(_ context.Context, port uint16) (app.None, error) { return app.None{}, drop(port, true) })
}

// drop discards the packets of this pod's connections to a port, unless they are marked. With spareNew, each new
// connection gets the mark.
func drop(port uint16, spareNew bool) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "e2e"})
	conn.FlushTable(table)
	add := func(name string, hook *nftables.ChainHook, parts ...[]expr.Any) {
		chain := conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityFilter})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(parts...)})
	}
	number := binary.BigEndian.AppendUint16(nil, port)
	if spareNew {
		const syn = 0x02
		mark := []expr.Any{&expr.Immediate{Register: 1, Data: []byte{1, 1, 1, 1}}, &expr.Ct{Key: expr.CtKeyMARK, Register: 1, SourceRegister: true}}
		add("output", nftables.ChainHookOutput, tcpHas(destinationPort, number), tcpHas(tcpFlags, []byte{syn}), mark)
	}
	dropUnmarked := []expr.Any{&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, &expr.Cmp{Register: 1, Data: make([]byte, 4)}, &expr.Verdict{Kind: expr.VerdictDrop}}
	add("output", nftables.ChainHookOutput, tcpHas(destinationPort, number), dropUnmarked)
	add("input", nftables.ChainHookInput, tcpHas(sourcePort, number), dropUnmarked)
	return conn.Flush()
}

func tcpHas(offset uint32, value []byte) []expr.Any {
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: uint32(len(value))},
		&expr.Cmp{Register: 1, Data: value},
	}
}
