package loop_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/loop"
)

// echo sends back what it gets, and panics at "boom".
type echo struct {
	task   loop.Task
	socket *loop.Socket
}

func (e *echo) Pump() {
	for e.socket.Pending() == 0 && len(e.socket.Peek()) > 0 {
		p := e.socket.In()
		if string(p) == "boom" {
			panic("boom")
		}
		e.socket.Write(p)
		e.socket.Skip(len(p))
	}
	if e.socket.Drained() {
		e.socket.Close(false)
	}
}

func (e *echo) Abort() { e.socket.Reset() }

func serve(t *testing.T) (*loop.Loop, *loop.Listener) {
	t.Helper()
	l, err := loop.New()
	if err != nil {
		t.Fatal(err)
	}
	listener, err := l.Listen(netip.MustParseAddrPort("127.0.0.1:0"), func(s *loop.Socket) *loop.Task {
		e := &echo{socket: s}
		e.task.Handler = e
		return &e.task
	})
	if err != nil {
		t.Fatal(err)
	}
	listener.Serve()
	done := make(chan struct{})
	go func() { l.Run(); close(done) }()
	t.Cleanup(func() { l.Do(listener.Close); l.Stop(); <-done })
	return l, listener
}

func dial(t *testing.T, listener *loop.Listener) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(listener.Addr))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	return conn
}

func ping(conn net.Conn, word string) error {
	if _, err := io.WriteString(conn, word); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, len(word)))
	return err
}

func TestEveryByteArrivesBeforeTheClose(t *testing.T) {
	_, listener := serve(t)
	conn, sent := dial(t, listener), bytes.Repeat([]byte("0123456789abcdefg"), 2<<20)
	go func() { _, _ = conn.Write(sent); _ = conn.CloseWrite() }()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d of %d bytes, and %v", len(got), len(sent), err)
	}
}

func TestPanicEndsOneConnection(t *testing.T) {
	l, listener := serve(t)
	bystander := dial(t, listener)
	if err := ping(dial(t, listener), "boom"); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
	l.Do(func() { panic("in a posted function") })
	if err := ping(bystander, "hello"); err != nil {
		t.Error(err)
	}
}

// useUpDescriptors leaves the process one free descriptor, until the returned function is called.
func useUpDescriptors(t *testing.T) (release func()) {
	t.Helper()
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	var files []*os.File
	for f, err := os.Open(os.DevNull); err == nil; f, err = os.Open(os.DevNull) {
		files = append(files, f)
	}
	_ = files[0].Close()
	return func() {
		_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
		for _, f := range files[1:] {
			_ = f.Close()
		}
	}
}

func TestShedsConnectionsWithoutDescriptorsAndRecovers(t *testing.T) {
	l, listener := serve(t)
	established := dial(t, listener)
	if err := ping(established, "hello"); err != nil {
		t.Fatal(err)
	}
	release := useUpDescriptors(t)
	_, refusal := dial(t, listener).Read(make([]byte, 1))
	stillServed := ping(established, "hello")
	release()

	var shed uint64
	l.Do(func() { shed = listener.Shed })
	if !errors.Is(refusal, io.EOF) || stillServed != nil || shed != 1 {
		t.Errorf("the new connection got %v, the old one %v, and %d were shed", refusal, stillServed, shed)
	}
	if err := ping(dial(t, listener), "hello"); err != nil {
		t.Error(err)
	}
}
