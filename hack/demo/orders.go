package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
)

const workers = 16

// orders is an ordinary service: a bounded pool of workers, each of which waits for its calls as long as they take.
type orders struct {
	*httptest.Server
	pool      chan struct{}
	transport *http.Transport
	// ctx ends with the service.
	ctx  context.Context
	stop context.CancelFunc
}

func (d *demo) startOrders(ctx context.Context) *orders {
	o := &orders{pool: make(chan struct{}, workers), transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: d.Proxy})}}
	o.ctx, o.stop = context.WithCancel(ctx)
	mux := http.NewServeMux()
	mux.Handle("GET /stock", o.handler(d.inventory.Address))
	mux.Handle("GET /checkout", o.handler(d.inventory.Address, d.payments.Address))
	o.Server = httptest.NewServer(mux)
	return o
}

func (o *orders) close() {
	o.stop()
	o.Close()
	o.transport.CloseIdleConnections()
}

// handler takes a worker, and calls each dependency in turn.
func (o *orders) handler(dependencies ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case o.pool <- struct{}{}:
			defer func() { <-o.pool }()
		case <-r.Context().Done():
			return
		}
		for _, address := range dependencies {
			if !o.call(address) {
				http.Error(w, "please try again later", http.StatusServiceUnavailable)
				return
			}
		}
		_, _ = io.WriteString(w, "orders\n")
	}
}

func (o *orders) call(address string) bool {
	request, err := http.NewRequestWithContext(o.ctx, http.MethodGet, "http://"+address, nil)
	if err != nil {
		return false
	}
	response, err := o.transport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err == nil && response.StatusCode == http.StatusOK
}
