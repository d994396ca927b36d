// Command sidecar is the proxy in each calling pod. As "sidecar capture" it is that pod's init container.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	_ "golang.org/x/crypto/x509roots/fallback" // the image has no files of public roots

	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/capture"
	"github.com/fusebox-dev/fusebox/internal/sidecar"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	// configWait is the longest that a missing manager delays the app.
	configWait = 5 * time.Second
	// drainLimit is short, since the kubelet stops a native sidecar only after the app has exited.
	drainLimit = 2 * time.Second
)

var errNotCaptured = errors.New("connections are not redirected in this mode")

func main() {
	run, args := runProxy, os.Args[1:]
	if len(args) > 0 && args[0] == "capture" {
		run, args = runCapture, args[1:]
	}
	if err := run(args); err != nil {
		fmt.Fprintln(os.Stderr, "sidecar:", err)
		os.Exit(1)
	}
}

type settings struct {
	agent   agent.Options
	sidecar sidecar.Options
	admin   string
}

func parseFlags(args []string) (s settings, err error) {
	flags := flag.NewFlagSet("sidecar", flag.ExitOnError)
	flags.StringVar(&s.agent.Manager, "manager", "", "`host:port` of the manager; its CA is the PEM in $FUSEBOX_CA")
	flags.StringVar(&s.agent.TokenFile, "token-file", "", "`path` of the token that identifies this pod")
	flags.StringVar(&s.admin, "admin-address", ":4751", "`address` for /metrics, /healthz and /readyz")
	mode := flags.String("capture", "nftables", "how traffic gets here: nftables or proxy-env")
	port := flags.Uint("proxy-port", 4750, "loopback `port` of the proxy")
	_ = flags.Parse(args) // it exits on an error
	if *port > math.MaxUint16 {
		return s, fmt.Errorf("--proxy-port %d is not a port", *port)
	}
	s.sidecar.Port, s.agent.CA = uint16(*port), []byte(os.Getenv("FUSEBOX_CA"))

	switch *mode {
	case "nftables":
		s.agent.Capture, s.agent.Capturing = wire.CaptureMode_CAPTURE_MODE_NFTABLES, capture.Active(int(s.sidecar.Port))
		s.sidecar.Locate = capture.OriginalDestination
	case "proxy-env":
		s.agent.Capture, s.agent.Capturing = wire.CaptureMode_CAPTURE_MODE_PROXY_ENV, true
		s.sidecar.Locate = func(int, bool) (netip.AddrPort, error) { return netip.AddrPort{}, errNotCaptured }
	default:
		return s, fmt.Errorf("--capture %q is neither nftables nor proxy-env", *mode)
	}
	s.sidecar.Capturing, s.sidecar.ConfigWait = s.agent.Capturing, configWait
	return s, nil
}

func runProxy(args []string) error {
	settings, err := parseFlags(args)
	if err != nil {
		return err
	}
	// One processor for the event loop and one for the rest. With just one, the runtime would take it away each time
	// the loop waits; with more, a large node costs memory for nothing.
	runtime.GOMAXPROCS(2)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	s, err := sidecar.Start(settings.sidecar)
	if err != nil {
		return err
	}
	defer s.Stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", settings.admin)
	if err != nil {
		return err
	}
	admin := &http.Server{Handler: s.Admin(), ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { _ = admin.Serve(listener) }()
	slog.Info("serving", "proxy", s.Addr, "admin", listener.Addr(), "capturing", settings.agent.Capturing)

	if err := agent.Run(ctx, settings.agent, s); err != nil {
		slog.Error("passing traffic through without policies", "error", err)
		<-ctx.Done()
	}
	draining, cancel := context.WithTimeout(context.Background(), drainLimit)
	defer cancel()
	s.Drain(draining)
	return nil
}
