//go:build peers

package peers

import (
	"encoding/xml"
	"io"
	"log"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// h2spec returns whether each case passed, by its section and description.
func h2spec(t *testing.T, addr netip.AddrPort, sections ...string) map[[2]string]bool {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report.xml")
	args := append([]string{"--strict", "--timeout=1", "--host=127.0.0.1", "--port=" + port(addr), "--junit-report=" + path}, sections...)
	output, failure := run(command(t, "../../bin/h2spec", args...), "")
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("h2spec wrote no report: %v\n%s", failure, output)
	}
	var report struct {
		Cases []struct {
			Section string     `xml:"package,attr"`
			Name    string     `xml:"classname,attr"`
			Marks   []struct{} `xml:",any"` // failure, error or skipped
		} `xml:"testsuite>testcase"`
	}
	must(t, xml.Unmarshal(text, &report))
	passed := map[[2]string]bool{}
	for _, c := range report.Cases {
		passed[[2]string{c.Section, c.Name}] = len(c.Marks) == 0
	}
	return passed
}

func TestH2specFailsNothingThatTheBackendPasses(t *testing.T) {
	t.Parallel()
	listener, backend := listen(t)
	server := &http.Server{Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		_, _ = io.WriteString(w, "an answer that takes more than one small window")
	})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })

	wanted := h2spec(t, backend)
	all := len(wanted)
	maps.DeleteFunc(wanted, func(_ [2]string, passed bool) bool { return !passed })
	if t.Logf("the backend passes %d of %d cases", len(wanted), all); len(wanted) < 120 {
		t.Fatal("that is too few to compare with")
	}

	f := startFront(t, backend)
	f.policy.Override = &wire.Override{State: wire.Override_STATE_CLOSED} // so that every case meets the backend
	f.apply(backend)
	// Some cases race with a timeout, or take our SETTINGS with the backend's limits for their ack. They get a few more runs.
	var sections []string
	for range 6 {
		got := h2spec(t, f.Addr, sections...)
		if maps.DeleteFunc(wanted, func(c [2]string, _ bool) bool { return got[c] }); len(wanted) == 0 {
			break
		}
		t.Logf("running again: %q", slices.Collect(maps.Keys(wanted)))
		sections = nil
		for c := range wanted {
			sections = append(sections, c[0])
		}
	}
	for c := range wanted {
		t.Errorf("fails through the sidecar alone: %s: %s", c[0], c[1])
	}
	if calls := f.route().Calls; calls < 200 {
		t.Errorf("the sidecar saw %d calls, so it did not take the streams apart", calls)
	}
}
