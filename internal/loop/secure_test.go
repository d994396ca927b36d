package loop_test

import (
	"crypto/tls"
	"net"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/loop"
)

// lateReader ends its output once its peer has gone, and only then reads.
type lateReader struct {
	task   loop.Task
	socket *loop.Socket
	ended  chan error
}

func (r *lateReader) Pump() {
	if !r.socket.Dead() {
		return
	}
	for r.socket.CloseWrite(); len(r.socket.Peek()) > 0; {
		r.socket.Skip(len(r.socket.In()))
	}
	err := r.socket.Err()
	r.socket.Discard()
	select {
	case r.ended <- err:
	default:
	}
}

func (r *lateReader) Abort() {}

// The kernel reports a reset once, here to the write of TLS's goodbye.
func TestSecureStreamThatWasResetDoesNotEndCleanly(t *testing.T) {
	l, _ := serve(t)
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	adopted := make(chan struct{})
	go func() {
		if raw, err := listener.AcceptTCP(); err == nil {
			_, _ = tls.Server(raw, certified.TLS).Write([]byte("half"))
			<-adopted
			_ = raw.SetLinger(0)
			_ = raw.Close()
		}
	}()
	raw, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	secure := loop.NewSecure(raw, &tls.Config{InsecureSkipVerify: true})
	if err := secure.TLS.HandshakeContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	r := &lateReader{ended: make(chan error, 1)}
	r.task.Handler = r
	l.Do(func() { r.socket, err = l.Adopt(secure, &r.task) })
	if close(adopted); err != nil {
		t.Fatal(err)
	}
	select {
	case err := <-r.ended:
		if err == nil {
			t.Error("the stream ended cleanly")
		}
	case <-time.After(20 * time.Second):
		t.Fatal("the stream did not end")
	}
}
