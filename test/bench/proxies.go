//go:build linux

package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"strconv"
	"text/template"
)

// The names of the proxies.
const (
	fusebox         = "fusebox"
	fuseboxRoutes   = "fusebox-routes"
	fuseboxPolicies = "fusebox-policies"
	baseline        = "baseline"
	haproxy         = "haproxy"
	haproxyBulk     = "haproxy-bulk"
	haproxyPooled   = "haproxy-pooled"
	nginx           = "nginx"
	traefik         = "traefik"
	traefikFast     = "traefik-fast"
)

// The Makefile installs these two.
const (
	nginxProgram   = "bin/peers/sbin/nginx"
	traefikProgram = "bin/peers/bin/traefik"
)

// A starter prepares a proxy's config, and returns its command line.
type starter func(context.Context, *lab, *proxy) ([]string, error)

var starters = map[string]starter{
	fusebox: startSidecar, fuseboxRoutes: startSidecar, fuseboxPolicies: startSidecar, baseline: startSidecar,
	haproxy: startHAProxy, haproxyBulk: startHAProxy, haproxyPooled: startHAProxy,
	nginx: startNginx, traefik: startTraefik, traefikFast: startTraefik,
}

var (
	//go:embed conf/*.conf conf/*.cfg conf/*.yaml
	configFiles embed.FS
	configs     = template.Must(template.ParseFS(configFiles, "conf/*"))
)

// proxy is one contender in one row.
type proxy struct {
	*process
	name string
	row  *row
	port int
	// admin is the address of a sidecar's metrics, and empty for a peer.
	admin string
}

// startProxy returns once the proxy gives the answers that the row expects.
func (l *lab) startProxy(ctx context.Context, name string, r *row) (*proxy, error) {
	p := &proxy{name: name, row: r, port: l.freePort()}
	argv, err := starters[name](ctx, l, p)
	if err != nil {
		return nil, err
	}
	if err := l.steer(ctx, p.port); err != nil {
		return nil, err
	}
	if p.process, err = startProcess(ctx, l.proxyCore, p.listen(), argv...); err != nil {
		return nil, err
	}
	err = eventually(ctx, func() error { return p.configured(ctx) })
	if err == nil {
		err = eventually(ctx, func() error { return r.load.check(ctx, l, p.address()) })
	}
	if err != nil {
		p.stop()
		return nil, err
	}
	return p, nil
}

func (p *proxy) listen() string { return loopback(p.port) }

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// address is what the load dials.
func (p *proxy) address() string {
	if p.row.proxyMode {
		return p.listen()
	}
	return fmt.Sprintf("%s:%d", clusterIP, int(p.row.backend))
}

// peerConfig is what the peers' templates may use.
type peerConfig struct {
	Name, Dir, Listen string
	Backend           backend
	Protocol          protocol
}

func (l *lab) renderPeer(name string, p *proxy) (string, error) {
	return l.render(name, peerConfig{p.name, l.dir, p.listen(), p.row.backend, p.row.protocol})
}

// render returns the path of a new file made from one of configs.
func (l *lab) render(name string, values any) (string, error) {
	file, err := os.CreateTemp(l.dir, "*-"+name)
	if err != nil {
		return "", err
	}
	return file.Name(), errors.Join(configs.ExecuteTemplate(file, name, values), file.Close())
}

func startHAProxy(_ context.Context, l *lab, p *proxy) ([]string, error) {
	config, err := l.renderPeer("haproxy.cfg", p)
	return []string{"haproxy", "-db", "-f", config}, err
}

func startNginx(_ context.Context, l *lab, p *proxy) ([]string, error) {
	config, err := l.renderPeer("nginx.conf", p)
	return l.nginx(config), err
}

func (l *lab) nginx(config string) []string {
	return []string{nginxProgram, "-p", l.dir, "-e", "stderr", "-c", config}
}

func startTraefik(_ context.Context, l *lab, p *proxy) ([]string, error) {
	config, err := l.renderPeer("traefik.yaml", p)
	argv := []string{
		"env", "-i", // or it would look for config in the user's home
		traefikProgram, "--entryPoints.web.address=" + p.listen(), "--providers.file.filename=" + config,
		"--providers.file.watch=false", "--global.checkNewVersion=false", "--log.level=ERROR",
	}
	if p.name == traefikFast {
		argv = append(argv, "--experimental.fastProxy=true")
	}
	return argv, err
}
