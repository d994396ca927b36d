package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"

	"github.com/fusebox-dev/fusebox/internal/testenv"
	"github.com/fusebox-dev/fusebox/test/app"
)

const suggestions = `
== Your turn ==

Everything stays up until Ctrl-C. In another terminal:

  export KUBECONFIG=%q PATH="%s:%s:$PATH"

Call payments through the sidecar, once or for good:

  curl -i --noproxy '' -x %[4]s http://%[5]s/
  while sleep 0.2; do curl -s --noproxy '' -x %[4]s http://%[5]s/; done

Break payments, hang it and heal it:

  curl -X POST %[6]s/break
  curl -X POST %[6]s/hang
  curl -X POST %[6]s/heal

Watch and steer the breaker:

  kubectl get circuitbreakers --watch
  kubectl fusebox status payments
  kubectl fusebox open payments --for 30s --reason drill
  kubectl edit circuitbreaker payments
  curl -s http://%[7]s/metrics | grep ^fusebox_
`

// playground serves the switches of payments until ctx ends.
func (d *demo) playground(ctx context.Context) error {
	mux := http.NewServeMux()
	for name, fault := range map[string]app.Fault{"break": {Status: http.StatusInternalServerError}, "hang": {Hang: true}, "heal": {}} {
		mux.HandleFunc("POST /"+name, func(w http.ResponseWriter, _ *http.Request) {
			d.payments.Set(fault)
			fmt.Fprintln(w, "done")
		})
	}
	switches := httptest.NewServer(mux)
	defer switches.Close()
	fmt.Printf(suggestions, d.Cluster.Kubeconfig, testenv.Path("bin"), filepath.Dir(d.Cluster.Kubectl), d.Proxy, d.payments.Address, switches.URL, d.Admin)
	<-ctx.Done()
	return nil
}
