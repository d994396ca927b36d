package proxy_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
)

// flood writes until the other end takes no more, and returns how many of those bytes it has acknowledged.
func (e *end) flood() int {
	_ = e.conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
	written, _ := e.conn.Write(make([]byte, 32<<20))
	return written - e.unacknowledged()
}

func (e *end) unacknowledged() (n int) {
	raw, _ := e.conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return n
}

// A server that has had its whole answer acknowledged may reset the idle connection while the app is still reading.
// Over a direct connection the app has those bytes already.
func TestSlowReaderGetsAllThatWasAcknowledgedBeforeAReset(t *testing.T) {
	t.Parallel()
	for name, opening := range map[string][2]string{
		"TCP":  {"\x01", "\x02"},
		"HTTP": {get, "HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			client, server := r.exchange(opening[0], opening[1])
			acknowledged := server.flood()
			server.reset()
			time.Sleep(1200 * time.Millisecond)
			got := 0
			var err error
			for piece := make([]byte, 32<<10); err == nil; time.Sleep(time.Millisecond) {
				var n int
				n, err = client.reader.Read(piece)
				got += n
			}
			if got < acknowledged || !strings.Contains(err.Error(), "reset") {
				t.Errorf("got %d bytes and %v, want %d and a reset", got, err, acknowledged)
			}
		})
	}
}

func TestAppThatWillNotReadStillLosesAResetConnection(t *testing.T) {
	t.Parallel()
	for name, act := range map[string]func(*end){
		"by closing": (*end).close,
		"by writing on": func(client *end) {
			for err := error(nil); err == nil; time.Sleep(time.Millisecond) {
				_, err = io.WriteString(client.conn, strings.Repeat("x", 16<<10))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			client, server := r.exchange("\x01", "\x02")
			server.flood()
			server.reset()
			act(client)
			sidecartest.Eventually(t, "both sockets are closed", func() bool { return r.Sockets() == 0 })
		})
	}
}
