//go:build peers && linux

package peers

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	transferSize = 1 << 30
	// allowedGrowth is room for the Go heap's first cycles. A reader's pause alone would bring hundreds of MiB.
	allowedGrowth = 16 << 20
	readerPause   = 500 * time.Millisecond

	backendVariable = "FUSEBOX_TEST_BACKEND"
)

// The test binary runs itself as the sidecar, whose memory must be measured apart from its peers'.
func TestMain(m *testing.M) {
	if backend, err := netip.ParseAddrPort(os.Getenv(backendVariable)); err == nil {
		beSidecar(backend)
	} else {
		m.Run()
	}
}

// beSidecar prints its address, serves until its input ends, and prints how many calls it saw.
func beSidecar(backend netip.AddrPort) {
	runtime.GOMAXPROCS(2)
	f, err := newFront(backend)
	if err != nil {
		log.Fatal(err)
	}
	f.policy.Rules.Retry = &wire.Retry{MaxAttempts: 2, Methods: []string{http.MethodPost}} // so that it wants to keep the body
	f.apply(backend)
	fmt.Println(f.Addr)
	_, _ = io.Copy(io.Discard, os.Stdin)
	fmt.Println(f.route().Calls)
}

// block has an odd size, so that bytes out of place change the checksum.
var block = sync.OnceValue(func() []byte {
	p := make([]byte, 256<<10+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
})

func produce(w io.Writer) (err error) {
	for left := transferSize; left > 0 && err == nil; left -= len(block()) {
		_, err = w.Write(block()[:min(left, len(block()))])
	}
	return err
}

var checksum = sync.OnceValue(func() uint32 {
	sum := crc32.NewIEEE()
	_ = produce(sum)
	return sum.Sum32()
})

// consume reads what produce wrote, and stops for a while on the way.
func consume(r io.Reader) error {
	sum := crc32.NewIEEE()
	if _, err := io.CopyN(sum, r, 8<<20); err != nil {
		return err
	}
	time.Sleep(readerPause)
	if _, err := io.CopyBuffer(sum, struct{ io.Reader }{r}, make([]byte, len(block()))); err != nil {
		return err
	}
	if sum.Sum32() != checksum() {
		return errors.New("the bytes are not those that were sent")
	}
	return nil
}

// answer is every protocol's server: it sends a download only if the upload was right.
func answer(r io.Reader, w io.Writer) error {
	if err := consume(r); err != nil {
		return err
	}
	return produce(w)
}

// A transfer serves on the listener, and makes one call to the address.
type transfer func(t *testing.T, listener net.Listener, address string) error

func TestMemoryStaysFlat(t *testing.T) {
	for name, transfer := range map[string]transfer{"HTTP1": overHTTP(false), "HTTP2": overHTTP(true), "gRPC": overGRPC, "TCP": overTCP} {
		t.Run(name, func(t *testing.T) {
			listener, backend := listen(t)
			sidecar := command(t, os.Args[0])
			sidecar.Env, sidecar.Stderr = append(sidecar.Env, backendVariable+"="+backend.String()), os.Stderr
			input, err := sidecar.StdinPipe()
			must(t, err)
			output, err := sidecar.StdoutPipe()
			must(t, err)
			must(t, sidecar.Start())
			t.Cleanup(func() { _ = sidecar.Wait() })
			var address string
			_, err = fmt.Fscanln(output, &address)
			must(t, err)

			before := peakMemory(t, sidecar.Process.Pid)
			must(t, transfer(t, listener, address))
			growth := peakMemory(t, sidecar.Process.Pid) - before
			if t.Logf("peak memory grew by %d KiB", growth>>10); growth > allowedGrowth {
				t.Error("that is not flat")
			}
			var calls int
			must(t, input.Close())
			if _, err = fmt.Fscanln(output, &calls); calls == 0 {
				t.Errorf("the transfer met no policy (%v)", err)
			}
		})
	}
}

func peakMemory(t *testing.T, pid int) (size int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &size)
	must(t, err)
	return size << 10
}

func overHTTP(http2 bool) transfer {
	return func(t *testing.T, listener net.Listener, address string) error {
		var protocols http.Protocols
		protocols.SetHTTP1(!http2)
		protocols.SetUnencryptedHTTP2(http2)
		server := &http.Server{Protocols: &protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _ = answer(req.Body, w) })}
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { server.Close() })

		body, upload := io.Pipe()
		go func() { upload.CloseWithError(produce(upload)) }()
		resp, err := (&http.Client{Transport: &http.Transport{Protocols: &protocols}}).Post("http://"+address, "application/octet-stream", body)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return consume(resp.Body)
	}
}

func overTCP(_ *testing.T, listener net.Listener, address string) error {
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = answer(conn, conn)
			conn.Close()
		}
	}()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := errors.Join(produce(conn), conn.(*net.TCPConn).CloseWrite()); err != nil {
		return err
	}
	return consume(conn)
}

// byteStream makes bytes of a gRPC stream's messages.
type byteStream struct {
	send, recv func(any) error
	unread     wrapperspb.BytesValue
}

func (s *byteStream) Write(p []byte) (int, error) { return len(p), s.send(wrapperspb.Bytes(p)) }

func (s *byteStream) Read(p []byte) (n int, err error) {
	if len(s.unread.GetValue()) == 0 {
		err = s.recv(&s.unread)
	}
	n = copy(p, s.unread.GetValue())
	s.unread.Value = s.unread.GetValue()[n:]
	return n, err
}

func overGRPC(t *testing.T, listener net.Listener, address string) error {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		s := &byteStream{send: stream.SendMsg, recv: stream.RecvMsg}
		return answer(s, s)
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	defer conn.Close()
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/shop.Files/Exchange")
	must(t, err)
	s := &byteStream{send: stream.SendMsg, recv: stream.RecvMsg}
	if err := errors.Join(produce(s), stream.CloseSend()); err != nil {
		return err
	}
	return consume(s)
}
