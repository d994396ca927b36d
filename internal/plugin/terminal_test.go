//go:build peers

package plugin

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// TestInARealTerminal runs the built program under kubectl, in a tmux server of its own.
func TestInARealTerminal(t *testing.T) {
	shop := newTenant(t)
	payments := shop.backend()
	shop.policy("payments", quickToTrip)
	call := shop.caller("orders", payments)
	folder := filepath.Dir(program(t))
	must(t, os.Symlink("kubectl-fusebox", filepath.Join(folder, "kubectl_complete-fusebox")))

	tmux := func(args ...string) outcome {
		command := exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", filepath.Join(folder, "tmux")}, args...)...)
		command.Env = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + folder, "PATH=" + folder + ":" + filepath.Dir(shared.Kubectl) + ":" + os.Getenv("PATH")}
		out, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("tmux %v: %v\n%s", args, err, out)
		}
		return outcome{out: string(out)}
	}
	screen := func() outcome { return tmux("capture-pane", "-p") }
	coloured := func() bool { return strings.Contains(tmux("capture-pane", "-p", "-e").out, "\x1b[31m") }
	enter := func(format string) { tmux("send-keys", fmt.Sprintf(format, shop.name), "Enter") }
	tmux("new-session", "-d", "-x", "80", "-y", "24", "sh")
	defer tmux("kill-server")

	enter("kubectl fusebox top -n %s --interval 200ms; echo exit=$?")
	eventually(t, screen, 0, "1 policy 1 Closed", "payments …Closed", "q quits")
	payments.status.Store(500)
	wantCalls(t, call, 500, 500, 500, 500, 503)
	eventually(t, screen, 0, "1 policy 1 Open", "payments Open 1/1 …100% …█")
	if !coloured() {
		t.Error("Open is not red")
	}
	tmux("resize-window", "-x", "200")
	eventually(t, screen, 0, "payments payments Open …4 of 4 calls failed (100%)")
	shop.policy("later", "{targetRef: {name: later}}")
	eventually(t, screen, 0, "2 policies")
	shop.kubectl("delete circuitbreaker later")
	eventually(t, screen, 0, "1 policy")
	tmux("send-keys", "q")
	eventually(t, screen, 0, "exit=0")

	// The shell's echo of the command shows that the terminal is back as it was.
	enter("NO_COLOR=1 kubectl fusebox status payments -n %s")
	eventually(t, screen, 0, "NO_COLOR=1 kubectl", "State: Open")
	if coloured() {
		t.Error("NO_COLOR was ignored")
	}
	enter("kubectl __complete fusebox open -n %s pay")
	eventually(t, screen, 0, "\npayments\n:4")
}
