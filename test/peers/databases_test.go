//go:build peers

package peers

import (
	"bufio"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
)

// database is a server, its client, and what to say to them.
type database struct {
	server func(netip.AddrPort) *exec.Cmd
	client func(netip.AddrPort) *exec.Cmd

	ping, pong        string
	work              string
	begin, begun      string // a transaction's first half, and the last line of its output
	commit, committed string
}

func TestPostgreSQL(t *testing.T) {
	t.Parallel()
	dir, owner := postgresHome(t)
	asOwner := func(name string, args ...string) *exec.Cmd {
		cmd := command(t, postgresProgram(name), append(args, "-D", dir)...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
		return cmd
	}
	if output, err := run(asOwner("initdb", "--no-sync", "--auth=trust", "--username=shop"), ""); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	database{
		server: func(addr netip.AddrPort) *exec.Cmd {
			cmd := asOwner("postgres", "-F", "-h", "127.0.0.1", "-p", port(addr), "-k", "")
			cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // it takes its children along
			return cmd
		},
		client: func(addr netip.AddrPort) *exec.Cmd {
			return command(t, postgresProgram("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", port(addr), "-U", "shop", "postgres")
		},
		ping: "SELECT 'pong';\n", pong: "pong\n",
		work: "CREATE TEMP TABLE lines (text text);\nCOPY lines FROM STDIN;\n" + strings.Repeat("GET / HTTP/1.1\n", 50_000) + "\\.\n" +
			"SELECT count(*) FROM lines;\nSELECT md5(i::text) FROM generate_series(1, 50000) i;\n",
		begin: "BEGIN;\nCREATE TABLE orders (id int);\nINSERT INTO orders VALUES (1);\nSELECT 'begun';\n", begun: "begun\n",
		commit: "INSERT INTO orders VALUES (2);\nCOMMIT;\nSELECT count(*) FROM orders;\n", committed: "2\n",
	}.test(t)
}

// postgresProgram looks first where Debian keeps them, off the PATH.
func postgresProgram(name string) string {
	paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	return append(paths, name)[0]
}

// postgresHome returns an empty folder, and the user to run as if this is root, which PostgreSQL refuses.
func postgresHome(t *testing.T) (string, *syscall.Credential) {
	t.Helper()
	dir, err := os.MkdirTemp("", "fusebox-postgres") // the parent of t.TempDir is closed to other users
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	if os.Geteuid() != 0 {
		return dir, nil
	}
	nobody, err := user.Lookup("nobody")
	must(t, err)
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	must(t, os.Chown(dir, uid, gid))
	return dir, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func TestRedis(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	database{
		server: func(addr netip.AddrPort) *exec.Cmd {
			return command(t, "redis-server", "--bind", "127.0.0.1", "--port", port(addr), "--dir", dir, "--save", "")
		},
		client: func(addr netip.AddrPort) *exec.Cmd {
			return command(t, "redis-cli", "-h", "127.0.0.1", "-p", port(addr))
		},
		ping: "PING\n", pong: "PONG\n",
		work:  "FLUSHALL\nSET /cart " + strings.Repeat("x", 1<<20) + "\nGET /cart\n" + strings.Repeat("INCR visits\n", 500) + "BLPOP jobs 1.2\n",
		begin: "MULTI\nINCR orders\n", begun: "QUEUED\n",
		commit: "INCR orders\nEXEC\n", committed: "1\n2\n",
	}.test(t)
}

func (d database) test(t *testing.T) {
	t.Helper()
	addr := freeAddr(t)
	stop := d.start(t, addr)
	f := startFront(t, addr)
	f.apply(addr)

	direct, err := run(d.client(addr), d.work)
	must(t, err)
	through, err := run(d.client(f.Addr), d.work)
	must(t, err)
	if through != direct || len(direct) < 1<<20 {
		t.Fatalf("the work gave %d bytes directly, and %d different ones through the sidecar", len(direct), len(through))
	}
	if outcomes := f.route().Outcomes; outcomes[breaker.Success] != 1 || outcomes[breaker.Failure] != 0 {
		t.Fatalf("one connection was counted as %v", outcomes)
	}

	commit := d.openTransaction(t, f.Addr)
	f.apply(freeAddr(t)) // the Service fails over to a replica that is down
	d.trip(t, f)
	commit()

	f.policy.ResetAt = "now"
	f.apply(addr)
	if !d.answers(f.Addr) {
		t.Fatal("no answer after the reset")
	}
	stop()
	d.trip(t, f)

	// The server is back, so a connection that fails has not been tried.
	d.start(t, addr)
	before := f.route()
	answered, after := d.answers(f.Addr), f.route()
	if answered || after.Outcomes != before.Outcomes || after.Rejected[guard.ReasonOpen] == before.Rejected[guard.ReasonOpen] {
		t.Fatalf("the open breaker did not reject a connection: answered %t, %+v", answered, after.Stats)
	}
}

func (d database) start(t *testing.T, addr netip.AddrPort) (stop func()) {
	t.Helper()
	server := d.server(addr)
	must(t, server.Start())
	stop = sync.OnceFunc(func() { _ = server.Cancel(); _ = server.Wait() })
	t.Cleanup(stop)
	sidecartest.Eventually(t, "the server answers", func() bool { return d.answers(addr) })
	return stop
}

func (d database) answers(addr netip.AddrPort) bool {
	output, _ := run(d.client(addr), d.ping)
	return output == d.pong
}

func (d database) trip(t *testing.T, f *front) {
	t.Helper()
	for range f.policy.GetRules().GetBreaker().GetMinimumCalls() {
		if d.answers(f.Addr) {
			t.Fatal("a dead server answered")
		}
	}
	if status := f.route().Status; status.State != breaker.Open {
		t.Fatalf("the breaker did not open: %+v", status)
	}
}

func (d database) openTransaction(t *testing.T, addr netip.AddrPort) (commit func()) {
	t.Helper()
	client := d.client(addr)
	input, err := client.StdinPipe()
	must(t, err)
	pipe, err := client.StdoutPipe()
	must(t, err)
	must(t, client.Start())
	fmt.Fprint(input, d.begin)
	output := bufio.NewReader(pipe)
	for line := ""; line != d.begun; {
		line, err = output.ReadString('\n')
		must(t, err)
	}
	return func() {
		t.Helper()
		fmt.Fprint(input, d.commit)
		must(t, input.Close())
		rest, _ := io.ReadAll(output)
		if err := client.Wait(); err != nil || !strings.HasSuffix(string(rest), d.committed) {
			t.Fatalf("the transaction ended with %q and %v", rest, err)
		}
	}
}
