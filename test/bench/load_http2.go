//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const grpcMethod = "/shop.Payments/Get"

// h2load is a load from the program of that name: cleartext HTTP/2, or unary gRPC calls.
type h2load struct {
	connections, streams int
	grpc                 bool
}

func (h h2load) check(ctx context.Context, l *lab, address string) error {
	if h.grpc {
		return grpcClient{}.check(ctx, l, address)
	}
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, Timeout: patience}).Get("http://" + address + "/small")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return cmp.Or(err, compare(response.StatusCode, body, smallBody))
}

func (h h2load) run(ctx context.Context, l *lab, address string, d time.Duration) (float64, error) {
	args := []string{"-c", strconv.Itoa(h.connections), "-m", strconv.Itoa(h.streams), "-D", fmt.Sprintf("%dms", d.Milliseconds())}
	if h.grpc {
		args = append(args, "-d", l.path("message"), "-H", "content-type: application/grpc", "-H", "te: trailers", "-H", "grpc-timeout: 10S", "http://"+address+grpcMethod)
	} else {
		args = append(args, "http://"+address+"/small")
	}
	ctx, cancel := context.WithTimeout(ctx, d+patience)
	defer cancel()
	report, err := output(ctx, "h2load", args...)
	if err != nil {
		return 0, err
	}
	return h.judge(report)
}

// judge tells a gRPC error by its missing message, since h2load does not read trailers.
func (h h2load) judge(report string) (float64, error) {
	totals, err := numbers(`(?s)(\d+) succeeded, (\d+) failed.*\((\d+)\) data`, report)
	if err != nil {
		return 0, err
	}
	answers, failed, size, each := totals[0], totals[1], totals[2], len(smallBody)
	if h.grpc {
		each = len(grpcFrame)
	}
	if answers == 0 || failed > 0 || size < answers*float64(each) {
		return 0, fmt.Errorf("h2load got wrong answers:\n%s", report)
	}
	return answers, nil
}

// grpcClient is a load from grpc-go, with a deadline and new trace headers on each call.
type grpcClient struct{ connections, streams int }

func (grpcClient) check(ctx context.Context, l *lab, address string) error {
	_, err := grpcClient{1, 1}.run(ctx, l, address, 0)
	return err
}

// run makes at least one call on each stream.
func (g grpcClient) run(ctx context.Context, _ *lab, address string, d time.Duration) (float64, error) {
	var (
		group   errgroup.Group
		answers atomic.Int64
	)
	end := time.Now().Add(d)
	for range g.connections {
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		for range g.streams {
			group.Go(func() error {
				for {
					answers.Add(1)
					if err := tracedCall(ctx, conn); err != nil || time.Now().After(end) {
						return err
					}
				}
			})
		}
	}
	err := group.Wait()
	return float64(answers.Load()), err
}

func tracedCall(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	trace := fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	ctx = metadata.AppendToOutgoingContext(ctx, "traceparent", fmt.Sprintf("00-%s-%016x-01", trace, rand.Uint64()), "x-request-id", trace)
	var answer wrapperspb.StringValue
	if err := conn.Invoke(ctx, grpcMethod, wrapperspb.String(smallBody), &answer); err != nil {
		return err
	}
	return compare(http.StatusOK, []byte(answer.GetValue()), smallBody)
}
