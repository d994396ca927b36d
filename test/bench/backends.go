//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// backend is a port of backendIP. The Service has the same port.
type backend int

// nginx serves what it can. It answers before it has read a request's body and cannot be told where to cut chunks,
// so those loads go to servers in this process.
const (
	nginxHTTP1 backend = 8001 + iota
	nginxHTTP2
	nginxTLS
	cannedHTTP1
	cannedGRPC
	libraryGRPC
)

func (b backend) String() string { return fmt.Sprintf("%s:%d", backendIP, int(b)) }

const (
	smallBody  = `{"id":4711,"status":"paid","amount":1999,"currency":"EUR"}`
	chunkCount = 16
)

var (
	largeBody = bytes.Repeat([]byte("0123456789abcdef"), 1<<16)
	chunk     = strings.Repeat("0123456789abcdef", 16)
	// grpcFrame is smallBody as a StringValue, behind gRPC's length prefix.
	grpcFrame = append([]byte{0, 0, 0, 0, byte(2 + len(smallBody)), 0x0a, byte(len(smallBody))}, smallBody...)
)

func (l *lab) startBackends(ctx context.Context) error {
	config, err := l.render("backend.conf", struct {
		Dir, Small        string
		HTTP1, HTTP2, TLS backend
	}{l.dir, smallBody, nginxHTTP1, nginxHTTP2, nginxTLS})
	if err != nil {
		return err
	}
	if _, err := startProcess(ctx, l.loadCore, nginxHTTP1.String(), l.nginx(config)...); err != nil {
		return err
	}
	for address, serve := range map[backend]func(net.Listener) error{
		cannedHTTP1: eachConnection(serveHTTP1), cannedGRPC: eachConnection(serveGRPC), libraryGRPC: grpc.NewServer(grpc.UnknownServiceHandler(echo)).Serve,
	} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
		if err != nil {
			return err
		}
		go func() { _ = serve(listener) }() // a backend that stops fails the loads that need it
	}
	return nil
}

func eachConnection(serve func(net.Conn) error) func(net.Listener) error {
	return func(listener net.Listener) error {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			go func() {
				defer conn.Close()
				_ = serve(conn) // every load ends by hanging up
			}()
		}
	}
}

// serveHTTP1 answers a POST with smallBody once it has all arrived, and anything else in chunks.
func serveHTTP1(conn net.Conn) error {
	const head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
	small := fmt.Appendf(nil, "%sContent-Length: %d\r\n\r\n%s", head, len(smallBody), smallBody)
	chunked := fmt.Appendf(nil, "%sTransfer-Encoding: chunked\r\n\r\n%s0\r\n\r\n", head, strings.Repeat(fmt.Sprintf("%x\r\n%s\r\n", len(chunk), chunk), chunkCount))
	in := bufio.NewReaderSize(conn, 64<<10)
	for {
		request, err := http.ReadRequest(in)
		if err != nil {
			return err
		}
		if _, err := in.Discard(int(request.ContentLength)); err != nil {
			return err
		}
		answer := chunked
		if request.Method == http.MethodPost {
			answer = small
		}
		if _, err := conn.Write(answer); err != nil {
			return err
		}
	}
}

// echo answers a unary call with its own message.
func echo(_ any, stream grpc.ServerStream) error {
	var message wrapperspb.StringValue
	if err := stream.RecvMsg(&message); err != nil {
		return err
	}
	return stream.SendMsg(&message)
}

// grpcServer answers each unary call with a head, one message and trailers, at a fraction of a library's cost.
// It ignores its peers' windows: an answer cannot fill a stream's, and they keep the connection's open.
type grpcServer struct {
	framer   *http2.Framer
	encoder  *hpack.Encoder
	block    bytes.Buffer
	received uint32
}

func serveGRPC(conn net.Conn) error {
	in, out := bufio.NewReaderSize(conn, 16<<10), bufio.NewWriterSize(conn, 16<<10)
	s := &grpcServer{framer: http2.NewFramer(out, in)}
	s.encoder = hpack.NewEncoder(&s.block)
	s.framer.SetReuseFrames()
	_, err := in.Discard(len(http2.ClientPreface))
	err = errors.Join(err, s.framer.WriteSettings())
	for err == nil {
		if in.Buffered() == 0 {
			err = out.Flush()
		}
		err = errors.Join(err, s.serveFrame())
	}
	return err
}

func (s *grpcServer) serveFrame() error {
	frame, err := s.framer.ReadFrame()
	switch frame := frame.(type) {
	case *http2.SettingsFrame:
		if !frame.IsAck() {
			return s.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		return s.framer.WritePing(true, frame.Data)
	case *http2.DataFrame:
		if s.received += frame.Length; s.received >= 16<<10 {
			err, s.received = s.framer.WriteWindowUpdate(0, s.received), 0
		}
		if frame.StreamEnded() {
			return errors.Join(err,
				s.writeHeaders(frame.StreamID, false, hpack.HeaderField{Name: ":status", Value: "200"}, hpack.HeaderField{Name: "content-type", Value: "application/grpc"}),
				s.framer.WriteData(frame.StreamID, false, grpcFrame),
				s.writeHeaders(frame.StreamID, true, hpack.HeaderField{Name: "grpc-status", Value: "0"}, hpack.HeaderField{Name: "grpc-message"}))
		}
	}
	return err
}

func (s *grpcServer) writeHeaders(stream uint32, last bool, fields ...hpack.HeaderField) error {
	s.block.Reset()
	for _, field := range fields {
		_ = s.encoder.WriteField(field) // a bytes.Buffer takes everything
	}
	return s.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: s.block.Bytes(), EndHeaders: true, EndStream: last})
}
