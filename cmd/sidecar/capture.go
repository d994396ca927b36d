package main

import (
	"flag"
	"fmt"
	"log/slog"
	"math"

	"github.com/fusebox-dev/fusebox/internal/capture"
)

// runCapture is the init container: it installs the rules that lead the pod's connections to the proxy.
func runCapture(args []string) error {
	var rules capture.Rules
	flags := flag.NewFlagSet("sidecar capture", flag.ExitOnError)
	port := flags.Uint("proxy-port", 4750, "loopback `port` of the proxy")
	uid := flags.Uint("proxy-uid", 0, "`user` that the proxy runs as (required)")
	flags.Func("exclude-ports", "destination `ports` to leave alone, such as 5432,8000-8100", func(list string) (err error) {
		rules.ExcludePorts, err = capture.ParsePorts(list)
		return err
	})
	flags.Func("exclude-cidrs", "destination `CIDRs` to leave alone, such as 10.0.0.0/8", func(list string) (err error) {
		rules.ExcludeCIDRs, err = capture.ParseCIDRs(list)
		return err
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *port == 0 || *port > math.MaxUint16 {
		return fmt.Errorf("--proxy-port=%d is not a port from 1 to 65535", *port)
	}
	if *uid == 0 || *uid > math.MaxInt32 {
		return fmt.Errorf("--proxy-uid=%d is not the ID of a user other than root", *uid)
	}
	rules.ProxyPort, rules.ProxyUID = uint16(*port), uint32(*uid)

	// Failing here would keep the pod from starting. The proxy notices the missing rules and reports them.
	if err := capture.Install(rules); err != nil {
		slog.Warn("The pod starts with connections that are not captured; the annotation fusebox.dev/capture=proxy-env needs no nftables", "error", err)
		return nil
	}
	slog.Info("Outbound TCP is captured", "proxyPort", rules.ProxyPort)
	return nil
}
