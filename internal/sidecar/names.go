package sidecar

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	resolveEvery   = 10 * time.Second
	resolveTimeout = 5 * time.Second
	// addressMemory keeps an address after DNS has stopped giving it: the app may have been given it, and have kept it.
	addressMemory = 10 * time.Minute
)

// names keeps the addresses of ExternalName targets fresh.
type names struct {
	wanted  chan []string
	publish func(name string, addrs []netip.Addr)
	seen    map[string]map[netip.Addr]time.Time
}

func newNames(publish func(string, []netip.Addr)) *names {
	return &names{wanted: make(chan []string, 1), publish: publish, seen: map[string]map[netip.Addr]time.Time{}}
}

// want replaces the list of names. It has one caller at a time.
func (n *names) want(list []string) {
	select {
	case <-n.wanted:
	default:
	}
	n.wanted <- list
}

func (n *names) run(ctx context.Context) {
	var list []string
	var due <-chan time.Time // nil without names, so that an idle sidecar sleeps
	for {
		refresh := false
		select {
		case <-ctx.Done():
			return
		case list = <-n.wanted:
			maps.DeleteFunc(n.seen, func(name string, _ map[netip.Addr]time.Time) bool { return !slices.Contains(list, name) })
		case <-due:
			refresh, due = true, nil
		}
		for _, name := range list {
			if refresh || n.seen[name] == nil {
				n.resolve(ctx, name)
			}
			n.publish(name, slices.SortedFunc(maps.Keys(n.seen[name]), netip.Addr.Compare))
		}
		if due == nil && len(list) > 0 {
			due = time.After(resolveEvery)
		}
	}
}

func (n *names) resolve(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	if n.seen[name] == nil {
		n.seen[name] = map[netip.Addr]time.Time{}
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return
	}
	for _, addr := range addrs {
		n.seen[name][addr.Unmap()] = time.Now()
	}
	maps.DeleteFunc(n.seen[name], func(_ netip.Addr, at time.Time) bool { return time.Since(at) > addressMemory })
}
