//go:build linux

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// load is traffic with known answers.
type load interface {
	// check sends each of the load's requests once, and compares the whole answer.
	check(ctx context.Context, l *lab, address string) error
	// run returns how many requests were answered in about d. A wrong or broken answer is an error.
	run(ctx context.Context, l *lab, address string, d time.Duration) (float64, error)
}

//go:embed conf/wrk.lua
var wrkScript []byte

// http1 is a load from wrk.
type http1 struct {
	connections int
	requests    []string
	want        string
	tls         bool
	// rejected loads first trip the breaker, and expect 503 with any body.
	rejected bool
}

func get(target string, headers ...string) string {
	return request(http.MethodGet, target, "", headers...)
}

func post(size int) string {
	return request(http.MethodPost, "/payments", strings.Repeat("x", size), "Content-Type: application/json", "Content-Length: "+strconv.Itoa(size))
}

func request(method, target, body string, headers ...string) string {
	lines := append([]string{method + " " + target + " HTTP/1.1", "Host: " + serviceName}, headers...)
	return strings.Join(lines, "\r\n") + "\r\n\r\n" + body
}

func (h http1) check(ctx context.Context, l *lab, address string) error {
	c, err := h.dial(ctx, l, address)
	if err != nil {
		return err
	}
	defer c.Close()
	if h.rejected {
		if _, _, err := c.exchange(get("/fail")); err != nil {
			return err
		}
		// The backend never answers 503.
		if status, _, err := c.exchange(get("/fail")); status != http.StatusServiceUnavailable {
			return cmp.Or(err, fmt.Errorf("the breaker is not open: got status %d", status))
		}
		return nil
	}
	for _, request := range h.requests {
		if err := c.expect(request, h.want); err != nil {
			return err
		}
	}
	return nil
}

func (h http1) run(ctx context.Context, l *lab, address string, d time.Duration) (float64, error) {
	url := "http://" + address
	if h.tls {
		url = "https://" + address
	}
	args := []string{"-t1", "-c" + strconv.Itoa(h.connections), "-d1h", "--timeout=10s", "-s", l.path("wrk.lua"), url, "--"}
	for i, request := range h.requests {
		file := l.path("request-" + strconv.Itoa(i))
		if err := os.WriteFile(file, []byte(request), 0o600); err != nil {
			return 0, err
		}
		args = append(args, file)
	}
	// wrk's own durations are whole seconds, but it also prints its totals when interrupted.
	var out bytes.Buffer
	cmd := command(ctx, "wrk", args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer time.AfterFunc(d, func() { _ = cmd.Process.Signal(os.Interrupt) }).Stop()
	if err := cmd.Wait(); err != nil {
		return 0, fmt.Errorf("wrk: %w\n%s", err, &out)
	}
	return h.judge(out.String())
}

func (h http1) judge(report string) (float64, error) {
	totals, err := numbers(`totals: (\d+) (\d+) (\d+) (\d+)`, report)
	if err != nil {
		return 0, err
	}
	answers, size, refusals, broken := totals[0], totals[1], totals[2], totals[3]
	var wantRefusals float64
	if h.rejected {
		wantRefusals = answers
	}
	if answers == 0 || broken > 0 || refusals != wantRefusals || size < answers*float64(len(h.want)) {
		return 0, fmt.Errorf("wrk got wrong answers:\n%s", report)
	}
	return answers, nil
}

// client is one HTTP/1 connection.
type client struct {
	net.Conn
	in *bufio.Reader
}

func (h http1) dial(ctx context.Context, l *lab, address string) (*client, error) {
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if h.tls {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(l.certificatePEM())
		conn = tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: wire.ServerName})
	}
	return &client{conn, bufio.NewReader(conn)}, conn.SetDeadline(time.Now().Add(l.duration + patience))
}

func (c *client) exchange(request string) (status int, body []byte, err error) {
	if _, err := io.WriteString(c, request); err != nil {
		return 0, nil, err
	}
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}

func (c *client) expect(request, want string) error {
	status, body, err := c.exchange(request)
	return cmp.Or(err, compare(status, body, want))
}

func compare(status int, body []byte, want string) error {
	if status != http.StatusOK || string(body) != want {
		return fmt.Errorf("got status %d and %d bytes (%.80q), want 200 and %d bytes (%.80q)", status, len(body), body, len(want), want)
	}
	return nil
}
