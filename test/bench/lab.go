//go:build linux

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// These tell the second run of the program what the first has prepared.
const (
	dirVariable   = "FUSEBOX_BENCH_DIR"
	coresVariable = "FUSEBOX_BENCH_CORES"
)

// The addresses exist in the benchmark's namespace alone.
const (
	clusterIP = "10.96.0.1"
	backendIP = "10.244.0.2"
)

// network routes cluster IPs out of an interface, as a pod does, since capture leaves loopback alone.
const network = `link set lo up
link add pod type veth peer name node
link set pod up
link set node up
address add 10.244.0.1/32 dev pod
address add ` + backendIP + `/32 dev lo
route add 10.96.0.0/16 dev pod
`

// openFiles leaves room for both sides of each idle connection.
const openFiles = 3*idleConnections + 1000

// lab is what all rows share.
type lab struct {
	options
	dir                 string
	proxyCore, loadCore string
	certificate         tls.Certificate
	lastPort            int
}

// isolate builds the programs while the network is still in reach, and runs this one again without it.
func isolate(ctx context.Context, o options) error {
	cores, err := twoCores()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "fusebox-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := build(ctx, o, dir); err != nil {
		return err
	}
	args := []string{"--net"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-root-user")
	}
	cmd := command(ctx, "unshare", slices.Concat(args, []string{"taskset", "-c", cores[1], self}, os.Args[1:])...)
	cmd.Env = append(os.Environ(), dirVariable+"="+dir, coresVariable+"="+strings.Join(cores, ","))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); ctx.Err() == nil {
		return err
	}
	return nil
}

func twoCores() (cores []string, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	if allowed.Count() < 2 {
		return nil, errors.New("two cores are needed: one for the proxy, one for the load")
	}
	for core := 0; len(cores) < 2; core++ {
		if allowed.IsSet(core) {
			cores = append(cores, strconv.Itoa(core))
		}
	}
	return cores, nil
}

func build(ctx context.Context, o options, dir string) (err error) {
	if o.sidecar == "" {
		strip := "-ldflags=-s -w" // as in the image
		if o.hold {
			strip = "-ldflags=" // a profiler needs the symbols
		}
		if _, err := output(ctx, "env", "CGO_ENABLED=0", "go", "build", strip, "-o", dir, "./cmd/sidecar"); err != nil {
			return fmt.Errorf("building the sidecar: %w", err)
		}
	}
	if slices.ContainsFunc(o.rows, func(r row) bool { return r.name == breakerRow }) {
		_, err = output(ctx, "go", "-C", "test/bench/breaker", "test", "-c", "-o", dir)
	}
	return err
}

// openLab sets up the namespace and starts the backends, which last as long as the process.
func openLab(ctx context.Context, o options) (l *lab, err error) {
	l = &lab{options: o, dir: os.Getenv(dirVariable), lastPort: 5000}
	l.proxyCore, l.loadCore, _ = strings.Cut(os.Getenv(coresVariable), ",")
	l.sidecar = cmp.Or(l.sidecar, l.path("sidecar"))
	if err := raiseFileLimit(); err != nil {
		return nil, err
	}
	var key []byte
	if l.certificate, key, err = selfSigned(); err != nil {
		return nil, err
	}
	files := map[string][]byte{
		"network": []byte(network), "token": []byte("bench"), "large": largeBody, "wrk.lua": wrkScript,
		"cert.pem": l.certificatePEM(), "key.pem": key, "message": grpcFrame,
	}
	for name, content := range files {
		if err := os.WriteFile(l.path(name), content, 0o600); err != nil {
			return nil, err
		}
	}
	if _, err := output(ctx, "ip", "-batch", l.path("network")); err != nil {
		return nil, err
	}
	// A connection for each request would otherwise use up the ports within a second.
	for name, value := range map[string]string{"ip_local_port_range": "10000 65000", "tcp_max_tw_buckets": "4096"} {
		if err := os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0); err != nil {
			return nil, err
		}
	}
	return l, l.startBackends(ctx)
}

// raiseFileLimit sets the limit that child processes inherit.
func raiseFileLimit() error {
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: openFiles, Max: openFiles}); err != nil {
		return fmt.Errorf("allowing %d open files: %w", openFiles, err)
	}
	return nil
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) certificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: l.certificate.Certificate[0]})
}

// freePort never repeats itself, and nothing else listens in this namespace.
func (l *lab) freePort() int {
	l.lastPort++
	return l.lastPort
}

// steer makes the sidecar's own capture rules lead to a port, so that every proxy is reached by the same path.
func (l *lab) steer(ctx context.Context, port int) error {
	_, err := output(ctx, l.sidecar, "capture", "--proxy-uid=47500", "--proxy-port="+strconv.Itoa(port))
	return err
}
