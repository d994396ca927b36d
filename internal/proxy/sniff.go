package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"

	"golang.org/x/net/http2"
)

// verdict is what a client's first bytes look like.
type verdict uint8

const (
	silent verdict = iota
	tooEarly
	likelyHTTP1 // a method and the start of a path
	isHTTP1
	isHTTP2
	isTLS
	opaque
)

const (
	longestMethod   = 24
	tlsRecordHeader = 5
	tlsHandshake    = 0x16
)

// sniff classifies first bytes. It waits for a whole TLS record only if the caller wants the server name.
func sniff(p []byte, wantName bool) verdict {
	switch n := min(len(p), len(http2.ClientPreface)); {
	case n == 0:
		return silent
	case string(p[:n]) == http2.ClientPreface:
		return isHTTP2
	case string(p[:n]) == http2.ClientPreface[:n]:
		return tooEarly
	case p[0] != tlsHandshake:
		return sniffHTTP1(p)
	case wantName && (n < tlsRecordHeader || p[1] == 3 && len(p) < tlsRecordHeader+int(binary.BigEndian.Uint16(p[3:]))):
		return tooEarly
	default:
		return isTLS
	}
}

// sniffHTTP1 needs the whole request line: Redis and others have commands that begin like one.
func sniffHTTP1(p []byte) verdict {
	method := 0
	for method < min(len(p), longestMethod) && ('A' <= p[method] && p[method] <= 'Z' || method > 0 && (p[method] == '-' || p[method] == '_')) {
		method++
	}
	if method == len(p) {
		return tooEarly
	}
	if method == 0 || p[method] != ' ' {
		return opaque
	}
	line, _, whole := bytes.Cut(p[method+1:], []byte{'\n'})
	line = bytes.TrimSuffix(line, []byte{'\r'})
	switch {
	case whole && len(line) > len(" HTTP/1.1") && bytes.HasSuffix(line[:len(line)-1], []byte(" HTTP/1.")):
		return isHTTP1
	case whole:
		return opaque
	case len(line) > 0 && line[0] == '/':
		return likelyHTTP1
	default:
		return tooEarly
	}
}

func looksLikeAnswer(p []byte) bool { return strings.HasPrefix(string(p[:min(len(p), 8)]), "HTTP/") }

var errSeenEnough = errors.New("seen enough")

// serverName returns the SNI of a ClientHello, by letting crypto/tls read it and no more.
func serverName(hello []byte) (name string) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		name = info.ServerName
		return nil, errSeenEnough
	}}
	_ = tls.Server(replayConn{source: bytes.NewReader(hello)}, config).HandshakeContext(context.Background())
	return name
}

// replayConn has the two methods that a failing handshake uses.
type replayConn struct {
	net.Conn
	source io.Reader
}

func (c replayConn) Read(p []byte) (int, error)  { return c.source.Read(p) }
func (c replayConn) Write(p []byte) (int, error) { return len(p), nil }
