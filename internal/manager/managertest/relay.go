package managertest

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
)

// Relay stands in for a Service, and for a network that can fail.
type Relay struct {
	// Address is where it listens.
	Address string

	mu       sync.Mutex
	backends []string
	// cut is shared by the connections since the last Cut.
	cut  *atomic.Bool
	open map[net.Conn]struct{}
}

// NewRelay leads each connection to one of backends, until ctx ends.
func NewRelay(ctx context.Context, backends ...string) (*Relay, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	r := &Relay{Address: listener.Addr().String(), backends: backends, cut: new(atomic.Bool), open: map[net.Conn]struct{}{}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(ctx, conn)
		}
	}()
	return r, nil
}

// Route sets the backends of new connections. With none they are closed.
func (r *Relay) Route(backends ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backends = backends
}

// Cut makes the open connections drop all that is sent, their closing too.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut.Store(true)
	r.cut = new(atomic.Bool)
}

// Reset closes the open connections, also those that were cut.
func (r *Relay) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range r.open {
		conn.Close()
	}
	clear(r.open)
}

func (r *Relay) serve(ctx context.Context, front net.Conn) {
	defer front.Close()
	r.mu.Lock()
	backends, cut := r.backends, r.cut
	r.open[front] = struct{}{}
	r.mu.Unlock()
	if len(backends) == 0 {
		return
	}
	back, err := new(net.Dialer).DialContext(ctx, "tcp", backends[rand.N(len(backends))])
	if err != nil {
		return
	}
	defer back.Close()
	ended := make(chan struct{}, 2)
	go pump(front, back, cut, ended)
	go pump(back, front, cut, ended)
	select {
	case <-ctx.Done():
	case <-ended:
	}
}

func pump(to, from net.Conn, cut *atomic.Bool, ended chan<- struct{}) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if cut.Load() {
			return
		}
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			ended <- struct{}{}
			return
		}
	}
}
