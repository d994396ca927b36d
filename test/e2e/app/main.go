//go:build linux

// App is the program in every pod of the end-to-end tests. It is a backend and a caller at once, and takes the
// commands of package app. It has no authentication, so it belongs in a throwaway cluster.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/fusebox-dev/fusebox/test/app"
)

type pod struct {
	backends map[int]*app.Backend

	mu        sync.Mutex
	runs      []*app.Run
	sigtermAt time.Time
}

func main() {
	drain := flag.Duration("drain", 0, "how long to carry on after SIGTERM")
	job := flag.String("job", "", "make this load, given as JSON, print its tally and exit")
	flag.Parse()
	run := func() error { return serve(*drain) }
	if *job != "" {
		run = func() error { return runJob(*job) }
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func runJob(text string) error {
	var load app.Load
	if err := json.Unmarshal([]byte(text), &load); err != nil {
		return err
	}
	tally, err := load.Do(context.Background())
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(tally)
}

func serve(drain time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	p := &pod{backends: map[int]*app.Backend{}}
	for protocol, first := range app.FirstPort {
		for port := first; port < first+app.PortsEach; port++ {
			listener, err := net.Listen("tcp", fmt.Sprint(":", port))
			if err != nil {
				return err
			}
			p.backends[port] = app.Serve(os.Getenv("HOSTNAME"), protocol, listener)
		}
	}
	mux := http.NewServeMux()
	p.handleBackends(mux)
	p.handleLoads(mux)
	handleNetwork(mux)
	defer handleNode(ctx, mux).Wait()
	go func() { log.Fatal(http.ListenAndServe(fmt.Sprint(":", app.ControlPort), mux)) }()

	<-ctx.Done()
	p.mu.Lock()
	p.sigtermAt = time.Now()
	p.mu.Unlock()
	for _, backend := range p.backends {
		backend.Drain()
	}
	time.Sleep(drain)
	var stopped sync.WaitGroup
	for _, backend := range p.backends {
		stopped.Go(backend.Stop)
	}
	stopped.Wait()
	return nil
}

func (p *pod) handleBackends(mux *http.ServeMux) {
	app.SetFault.Handle(mux, func(_ context.Context, f app.PortFault) (app.None, error) {
		p.backends[f.Port].Set(f.Fault)
		return app.None{}, nil
	})
	app.TakeHits.Handle(mux, func(_ context.Context, port int) (int, error) { return p.backends[port].TakeHits(), nil })
	app.SinceSIGTERM.Handle(mux, func(context.Context, app.None) (time.Duration, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.sigtermAt.IsZero() {
			return 0, nil
		}
		return time.Since(p.sigtermAt), nil
	})
}

func (p *pod) handleLoads(mux *http.ServeMux) {
	app.DoLoad.Handle(mux, func(ctx context.Context, load app.Load) (app.Tally, error) { return load.Do(ctx) })
	app.StartLoad.Handle(mux, func(_ context.Context, load app.Load) (int, error) {
		run, err := load.Start()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.runs = append(p.runs, run)
		return len(p.runs) - 1, err
	})
	app.PeekLoad.Handle(mux, func(_ context.Context, n int) (app.Tally, error) { return p.run(n).Tally(), nil })
	app.StopLoad.Handle(mux, func(_ context.Context, n int) (app.Tally, error) { return p.run(n).Stop(), nil })
}

func (p *pod) run(n int) *app.Run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.runs[n]
}
