package h2test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const outside = "api.example.test"

var httpVersions = map[string]*http.Protocols{"HTTP/1.1": nil, "HTTP/2.0": cleartextHTTP2()}

// selfSigned returns a server's config for the outside name, and the PEM that trusts it.
func selfSigned(t *testing.T) (*tls.Config, []byte) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{outside}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}},
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func serveHTTPS(t *testing.T, h http.HandlerFunc) (netip.AddrPort, []byte) {
	t.Helper()
	config, ca := selfSigned(t)
	listener, addr := listen(t)
	server := &http.Server{Handler: h, TLSConfig: config, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { server.Close() })
	return addr, ca
}

func (r *rig) originate(ca []byte) *rig {
	r.policy.Tls = &wire.Tls{ServerName: outside, Ca: ca}
	return r.apply()
}

// external makes the Service an ExternalName one. No address is claimed for it, so calls are known by name alone.
func (r *rig) external() *rig {
	r.service.ClusterIps, r.service.ExternalName, r.service.Ports[0].Endpoints = nil, "localhost", nil
	return r
}

func describe(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path == "/fail" {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	size, _ := io.Copy(io.Discard, req.Body)
	fmt.Fprint(w, req.Proto, " ", req.Host, " ", size)
}

func TestOriginatedHTTPBreaksOnStatus(t *testing.T) {
	t.Parallel()
	for version, protocols := range httpVersions {
		t.Run(version, func(t *testing.T) {
			addr, ca := serveHTTPS(t, describe)
			r := newRig(t, addr)
			r.rules.Breaker.ConsecutiveFailures = 2
			client := r.originate(ca).client(t, protocols)
			upload, _ := http.NewRequest(http.MethodPut, "http://payments.shop/", strings.NewReader(strings.Repeat("x", 3<<20)))
			equal(t, "answer", do(client, upload), result{body: version + " payments.shop 3145728"})
			for _, want := range []result{failed, failed, rejected} {
				equal(t, "answer", get(client, "http://payments.shop/fail", nil), want)
			}
		})
	}
}

func TestOriginatedGRPC(t *testing.T) {
	t.Parallel()
	config, ca := selfSigned(t)
	_, addr := serveStreams(t, unary(echo), grpc.Creds(credentials.NewTLS(config)))
	large := strings.Repeat("x", 1<<20)
	equal(t, "the answer is whole", newRig(t, addr).originate(ca).grpcCaller(t)(bounded(t), charge, large) == result{body: large}, true)
}

// exchange sends text on a new connection, half-closes it, and returns all that comes back.
func (r *rig) exchange(t *testing.T, text string) (string, error) {
	t.Helper()
	conn, err := r.dial(t.Context())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(sidecartest.Patience)))
	go func() {
		_, _ = io.WriteString(conn, text)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	reply, err := io.ReadAll(conn)
	return string(reply), err
}

func TestOriginatedTCP(t *testing.T) {
	t.Parallel()
	config, ca := selfSigned(t)
	listener, addr := listen(t)
	go func() {
		if conn, err := tls.NewListener(listener, config).Accept(); err == nil {
			defer conn.Close()
			all, _ := io.ReadAll(conn)
			_, _ = conn.Write(all)
		}
	}()
	r := newRig(t, addr)
	r.service.Ports[0].Protocol = wire.Protocol_PROTOCOL_TCP
	text := strings.Repeat("0123456789", 300_000)
	reply, err := r.originate(ca).exchange(t, text)
	must(t, err)
	equal(t, "the reply, sent after the half-close, is whole", reply == text, true)
}

// awkward splits what it writes at places that have nothing to do with TLS records.
type awkward struct{ net.Conn }

func (c awkward) Write(p []byte) (n int, err error) {
	for _, size := range []int{1, 3, len(p) / 2, len(p)} {
		var more int
		if more, err = c.Conn.Write(p[n:min(n+size, len(p))]); err != nil {
			break
		}
		n += more
		time.Sleep(100 * time.Microsecond)
	}
	return n, err
}

func TestOriginatedTCPWithAStallingServerAndSplitRecords(t *testing.T) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		config, ca := selfSigned(t)
		config.MaxVersion = version
		listener, addr := listen(t)
		go func() {
			if raw, err := listener.Accept(); err == nil {
				conn := tls.Server(awkward{raw}, config)
				defer conn.Close()
				_ = conn.Handshake()
				time.Sleep(200 * time.Millisecond) // the sidecar's writes stall in the middle of a record
				all, _ := io.ReadAll(conn)
				_, _ = fmt.Fprintf(conn, "%x %s", sha256.Sum256(all), all[:min(len(all), 200_000)])
			}
		}()
		r := newRig(t, addr)
		r.service.Ports[0].Protocol = wire.Protocol_PROTOCOL_TCP
		var text []byte
		for len(text) < 8<<20 {
			text = fmt.Appendf(text, "%d,", len(text))
		}
		reply, err := r.originate(ca).exchange(t, string(text))
		must(t, err)
		equal(t, tls.VersionName(version)+": both ways are whole", reply == fmt.Sprintf("%x %s", sha256.Sum256(text), text[:200_000]), true)
	}
}

func TestOriginatedStreamCutInARecordIsReset(t *testing.T) {
	t.Parallel()
	config, ca := selfSigned(t)
	listener, addr := listen(t)
	go func() {
		if raw, err := listener.Accept(); err == nil {
			defer raw.Close()
			conn := tls.Server(raw, config)
			_, _ = io.ReadAll(conn)
			_, _ = io.WriteString(conn, "whole")
			_, _ = raw.Write([]byte{23, 3, 3, 0, 99, 0})
		}
	}()
	r := newRig(t, addr)
	r.service.Ports[0].Protocol = wire.Protocol_PROTOCOL_TCP
	if reply, err := r.originate(ca).exchange(t, "hello"); reply != "whole" || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %q and %v, want the whole record and a reset", reply, err)
	}
}

func TestAppsOwnTLSIsNotWrappedTwice(t *testing.T) {
	t.Parallel()
	addr, ca := serveHTTPS(t, describe)
	client := trusting(ca, newRig(t, addr).originate(ca).client(t, nil))
	equal(t, "answer", get(client, "https://"+outside, nil), result{body: "HTTP/1.1 " + outside + " 0"})
}

func trusting(ca []byte, client *http.Client) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
	return client
}

// It is not parallel, so that it can count goroutines.
func TestUnverifiedServerGetsNothing(t *testing.T) {
	var reached atomic.Bool
	addr, ca := serveHTTPS(t, func(http.ResponseWriter, *http.Request) { reached.Store(true) })
	_, otherCA := selfSigned(t)
	for name, config := range map[string]*wire.Tls{
		"wrong name":   {ServerName: "other.example.test", Ca: ca},
		"wrong CA":     {ServerName: outside, Ca: otherCA},
		"public roots": {ServerName: outside},
		"empty CA":     {ServerName: outside, Ca: []byte("no certificate")},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, addr)
			r.policy.Tls = config
			r.apply()
			for version, protocols := range httpVersions {
				equal(t, version, get(r.client(t, protocols), "http://payments.shop/", nil), result{code: codes.Unavailable, reason: "connect", sent: "false"})
			}
			r.service.Ports[0].Protocol = wire.Protocol_PROTOCOL_TCP
			if reply, _ := r.apply().exchange(t, "GET / HTTP/1.0\r\n\r\n"); reply != "" {
				t.Fatalf("TCP got %q", reply)
			}
			equal(t, "a request reached the server", reached.Load(), false)
		})
	}
	expectNoTLSGoroutine(t)
}

// It is not parallel, so that it can count goroutines.
func TestSilentTLSServerTimesOutAndSeesNoPlaintext(t *testing.T) {
	backend := listenRaw(t)
	_, ca := selfSigned(t)
	r := newRig(t, backend.addr)
	r.rules.Timeouts.Connect = int64(300 * time.Millisecond)
	r.originate(ca)
	for version, protocols := range httpVersions {
		equal(t, version, get(r.client(t, protocols), "http://payments.shop/secret", nil), result{code: codes.Unavailable, reason: "connect", sent: "false"})
		conn, err := backend.listener.Accept()
		must(t, err)
		heard, err := io.ReadAll(newRaw(t, conn).conn)
		must(t, err)
		if strings.Contains(string(heard), "secret") || strings.Contains(string(heard), "HTTP/") {
			t.Fatalf("the server heard %q", heard)
		}
	}
	expectNoTLSGoroutine(t)
}

func expectNoTLSGoroutine(t *testing.T) {
	t.Helper()
	stacks := make([]byte, 1<<20)
	eventually(t, "the TLS goroutines have ended", func() bool { return !strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "dialTLS") })
}

func TestOriginatedBodyCutShortIsAnError(t *testing.T) {
	t.Parallel()
	addr, ca := serveHTTPS(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	r := newRig(t, addr).originate(ca)
	for version, protocols := range httpVersions {
		equal(t, version, get(r.client(t, protocols), "http://payments.shop/", nil).code != codes.OK, true)
	}
}

func TestExternalNameByHost(t *testing.T) { testExternalName(t, "HTTP/1.1") }

func TestExternalNameByAuthority(t *testing.T) { testExternalName(t, "HTTP/2.0") }

func testExternalName(t *testing.T, version string) {
	t.Helper()
	t.Parallel()
	plain := serveHTTP(t, describe)
	secure, ca := serveHTTPS(t, describe)
	r := newRig(t, plain).external()
	r.rules.Breaker.ConsecutiveFailures = 1
	r.policy.Tls = &wire.Tls{ServerName: outside, Ca: ca, Port: uint32(secure.Port())}
	client := r.apply().client(t, httpVersions[version])
	equal(t, "answer", get(client, "http://payments.shop/", nil), result{body: version + " " + outside + " 0"})
	equal(t, "answer", get(client, "http://payments.shop/fail", nil), failed)
	equal(t, "answer", get(client, "http://payments.shop/", nil), rejected)
	equal(t, "another host at that address", get(client, "http://other.example.test/", nil), result{body: version + " other.example.test 0"})
}

// A client that balances for itself must still see a dead address fail, though its connections are now looked into.
func TestExternalNameHidesNoDeadAddress(t *testing.T) {
	t.Parallel()
	ctx, conn := bounded(t), newRig(t, deadAddr(t)).external().apply().grpc(t)
	conn.Connect()
	for state := conn.GetState(); state != connectivity.TransientFailure; state = conn.GetState() {
		if state == connectivity.Ready || !conn.WaitForStateChange(ctx, state) {
			t.Fatalf("the connection is %v", state)
		}
	}
}

func TestExternalNameByCONNECT(t *testing.T) {
	t.Parallel()
	addr, ca := serveHTTPS(t, describe)
	r := newRig(t, addr).external().originate(ca)
	r.proxied = true
	for version, protocols := range httpVersions {
		equal(t, "answer", get(r.client(t, protocols), "http://payments.shop/", nil), result{body: version + " " + outside + " 0"})
	}
}

func TestExternalNameBySNI(t *testing.T) {
	t.Parallel()
	addr, _ := serveHTTPS(t, describe)
	r := newRig(t, addr).external()
	handshake := func(name string) error {
		conn, err := r.dial(t.Context())
		must(t, err)
		defer conn.Close()
		return tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).HandshakeContext(bounded(t))
	}
	r.apply()
	must(t, handshake("payments.shop"))
	must(t, handshake("other.example.test"))
	equal(t, "successes", r.count(breaker.Success), 1)

	r.policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
	r.apply()
	equal(t, "the Service's name is refused", handshake("payments.shop") != nil, true)
	must(t, handshake("other.example.test"))
}
