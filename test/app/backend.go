// Package app is the application that the end-to-end tests, the soak test and the demo put around Fusebox:
// a backend that misbehaves on request, and a caller that tallies what it gets. It knows nothing of Fusebox
// but the headers of its answers.
package app

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Protocol is what a backend and its callers speak.
type Protocol string

// The protocols. A TCP call is one connection, on which each side sends one line.
const (
	HTTP Protocol = "http"
	GRPC Protocol = "grpc"
	TCP  Protocol = "tcp"
)

// Fault is how a backend misbehaves. The zero value is a healthy backend.
type Fault struct {
	// Status is the answer to HTTP calls, and Code to gRPC calls.
	Status int
	Code   codes.Code
	// Reset breaks an HTTP or TCP connection once the call has been read.
	Reset bool
	// Hang holds each call until its caller leaves or the fault is replaced.
	Hang bool
	// Path limits the fault to HTTP calls with this prefix, and Every to each so-manieth call.
	Path  string
	Every int
	// The fault begins After it is set, and lasts For that long. Zero is for ever.
	After, For time.Duration
}

// Backend is a server on one port. It answers with its name, then a newline, then the call's body.
type Backend struct {
	name     string
	stop     func()
	draining atomic.Bool

	mu    sync.Mutex
	fault Fault
	setAt time.Time
	// replaced is closed when fault is.
	replaced chan struct{}
	hits     int
}

// Serve starts a healthy backend.
func Serve(name string, protocol Protocol, listener net.Listener) *Backend {
	b := &Backend{name: name, replaced: make(chan struct{})}
	switch protocol {
	case HTTP:
		server := &http.Server{Handler: http.HandlerFunc(b.serveHTTP)}
		b.stop = func() { _ = server.Shutdown(context.Background()) }
		go func() { _ = server.Serve(listener) }()
	case GRPC:
		server := grpc.NewServer(grpc.UnknownServiceHandler(b.serveGRPC))
		b.stop = server.GracefulStop
		go func() { _ = server.Serve(listener) }()
	case TCP:
		var calls sync.WaitGroup
		b.stop = func() { listener.Close(); calls.Wait() }
		calls.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				calls.Go(func() { b.serveTCP(conn.(*net.TCPConn)) })
			}
		})
	}
	return b
}

// Set replaces the fault, and lets hung calls go on.
func (b *Backend) Set(fault Fault) {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.replaced)
	b.fault, b.setAt, b.replaced = fault, time.Now(), make(chan struct{})
}

// TakeHits returns the number of calls that have arrived since it was last called.
func (b *Backend) TakeHits() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	hits := b.hits
	b.hits = 0
	return hits
}

// Drain asks HTTP callers not to reuse their connections, as a server does before it stops.
func (b *Backend) Drain() { b.draining.Store(true) }

// Stop finishes the calls in progress and closes the port.
func (b *Backend) Stop() {
	b.Set(Fault{})
	b.stop()
}

// admit counts a call, holds it if the backend hangs, and returns the fault that applies to it.
func (b *Backend) admit(path string, gone <-chan struct{}) Fault {
	b.mu.Lock()
	b.hits++
	fault, age, replaced, nth := b.fault, time.Since(b.setAt), b.replaced, b.hits
	b.mu.Unlock()
	over := fault.For > 0 && age > fault.After+fault.For
	if age < fault.After || over || !strings.HasPrefix(path, fault.Path) || nth%max(fault.Every, 1) != 0 {
		return Fault{}
	}
	if fault.Hang {
		select {
		case <-gone:
		case <-replaced:
		}
	}
	return fault
}

func (b *Backend) serveHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	fault := b.admit(r.URL.Path, r.Context().Done())
	if err != nil || fault.Reset {
		panic(http.ErrAbortHandler)
	}
	if b.draining.Load() {
		w.Header().Set("Connection", "close")
	}
	w.WriteHeader(cmp.Or(fault.Status, http.StatusOK))
	_, _ = io.WriteString(w, b.name+"\n"+string(body))
}

func (b *Backend) serveGRPC(_ any, stream grpc.ServerStream) error {
	var request wrapperspb.StringValue
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	if fault := b.admit("", stream.Context().Done()); fault.Code != codes.OK {
		_ = stream.SendHeader(nil) // so that the code travels in trailers
		return status.Error(fault.Code, "as asked")
	}
	return stream.SendMsg(wrapperspb.String(b.name + "\n" + request.GetValue()))
}

func (b *Backend) serveTCP(conn *net.TCPConn) {
	defer conn.Close()
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return
	}
	if b.admit("", nil).Reset {
		_ = conn.SetLinger(0)
		return
	}
	_, _ = io.WriteString(conn, b.name+"\n"+strings.TrimSuffix(line, "\n"))
}
