package app

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// answer is what became of one call.
type answer struct {
	outcome Outcome
	body    string
	err     error
}

// client makes a Load's calls, over connections of its own.
type client struct {
	load  Load
	dials atomic.Int64
	http  *http.Transport
	grpc  *grpc.ClientConn
}

func newClient(load Load) (c *client, err error) {
	c = &client{load: load}
	c.http = &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: c.dial, DisableKeepAlives: load.Reconnect, MaxIdleConnsPerHost: load.Workers}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second}, MinConnectTimeout: patience}),
	}
	if load.Proxy != "" {
		c.http.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: load.Proxy})
		options = append(options, grpc.WithContextDialer(c.tunnel))
	}
	if load.Protocol == GRPC {
		c.grpc, err = grpc.NewClient("passthrough:///"+load.Address, options...)
	}
	return c, err
}

func (c *client) close() {
	c.http.CloseIdleConnections()
	if c.grpc != nil {
		c.grpc.Close()
	}
}

// call makes the nth call. Its body is its own, so that an answer that is cut short or meant for another shows.
func (c *client) call(n int64) answer {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.load.Timeout, patience))
	defer cancel()
	body := strconv.FormatInt(n, 10) + strings.Repeat(".", c.load.Padding)
	var a answer
	switch c.load.Protocol {
	case GRPC:
		a = c.callGRPC(ctx, body)
	case TCP:
		a = c.callTCP(ctx, body)
	default:
		if c.load.Method == http.MethodGet {
			body = ""
		}
		a = c.callHTTP(ctx, body)
	}
	if _, echo, found := strings.Cut(a.body, "\n"); a.outcome == OK && (!found || echo != body) {
		return answer{outcome: Garbled, err: fmt.Errorf("call %d got %.80q", n, a.body)}
	}
	return a
}

func (c *client) callHTTP(ctx context.Context, body string) answer {
	request, err := http.NewRequestWithContext(ctx, cmp.Or(c.load.Method, http.MethodPost), "http://"+c.load.Address+c.load.Path, strings.NewReader(body))
	if err != nil {
		return failure(err)
	}
	response, err := c.http.RoundTrip(request)
	if err != nil {
		return failure(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return failure(err)
	}
	code := strconv.Itoa(response.StatusCode)
	if response.StatusCode == http.StatusOK {
		code = string(OK)
	}
	return answer{outcome: outcome(code, response.Header.Values), body: string(text)}
}

func (c *client) callGRPC(ctx context.Context, body string) answer {
	var (
		reply           wrapperspb.StringValue
		header, trailer metadata.MD
	)
	err := c.grpc.Invoke(ctx, "/app.Backend/Call", wrapperspb.String(body), &reply, grpc.Header(&header), grpc.Trailer(&trailer))
	code := status.Code(err).String()
	if status.Code(err) == codes.OK {
		code = string(OK)
	}
	return answer{outcome: outcome(code, metadata.Join(header, trailer).Get), body: reply.GetValue(), err: err}
}

func (c *client) callTCP(ctx context.Context, body string) answer {
	conn, err := c.tunnel(ctx, c.load.Address)
	if err != nil {
		return failure(err)
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	if _, err := io.WriteString(conn, body+"\n"); err != nil {
		return failure(err)
	}
	text, err := io.ReadAll(conn)
	if err != nil || len(text) == 0 {
		return failure(cmp.Or(err, io.ErrUnexpectedEOF))
	}
	return answer{outcome: OK, body: string(text)}
}

func (c *client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c.dials.Add(1)
	return new(net.Dialer).DialContext(ctx, network, address)
}

// tunnel connects to address, by CONNECT if the load has a proxy.
func (c *client) tunnel(ctx context.Context, address string) (net.Conn, error) {
	conn, err := c.dial(ctx, "tcp", cmp.Or(c.load.Proxy, address))
	if err != nil || c.load.Proxy == "" {
		return conn, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil) //nolint:bodyclose // the body is the tunnel
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("CONNECT: %s", response.Status)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return bufferedConn{conn, reader}, nil
}

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func outcome(code string, header func(name string) []string) Outcome {
	words := append([]string{code}, header("Fusebox-Reason")...)
	return Outcome(strings.Join(append(words, header("Fusebox-Fallback")...), " "))
}

func failure(err error) answer {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return answer{outcome: GaveUp, err: err}
	}
	return answer{outcome: Broken, err: err}
}
