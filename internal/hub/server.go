package hub

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	maxHeaders = 16 << 10
	// window is fixed, which spares the pings with which gRPC would otherwise size it.
	window = 64 << 10
	// writeBuffer is small, because in a push every connection holds one at the same moment.
	writeBuffer = 4 << 10
	// patience is how long a peer may take over a handshake, a ping, or a connection with no stream.
	patience = 20 * time.Second
)

// Serve serves sidecars on listener until ctx ends.
func (h *Hub) Serve(ctx context.Context, listener net.Listener, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) error {
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{GetCertificate: certificate, MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true})),
		grpc.ConnectionTimeout(patience),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: patience, Time: patience, Timeout: patience / 2}),
		grpc.MaxConcurrentStreams(1),
		grpc.MaxHeaderListSize(maxHeaders),
		grpc.MaxRecvMsgSize(wire.MaxSidecarMessage),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.ReadBufferSize(0), // TLS has one already
		grpc.WriteBufferSize(writeBuffer),
	)
	wire.RegisterControlServer(server, h)
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// Sync serves one sidecar.
func (h *Hub) Sync(stream wire.Control_SyncServer) error {
	err := h.sync(stream)
	h.refusals.count(err)
	return err
}

func (h *Hub) sync(stream wire.Control_SyncServer) error {
	tokens := metadata.ValueFromIncomingContext(stream.Context(), wire.TokenKey)
	if len(tokens) != 1 || tokens[0] == "" {
		return status.Error(codes.Unauthenticated, "send one token")
	}
	// The review grows a deep stack, which this goroutine would keep for as long as the stream lasts.
	var (
		pod    Identity
		err    error
		review sync.WaitGroup
	)
	review.Go(func() { pod, err = h.cluster.Authenticate(stream.Context(), tokens[0]) })
	review.Wait()
	if err != nil {
		return err
	}
	return newSession(h, stream, pod).run()
}
