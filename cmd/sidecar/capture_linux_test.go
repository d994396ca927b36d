//go:build peers

package main

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// A user namespace holds no privilege over a network namespace made outside it, so the kernel refuses the rules.
func TestCaptureLetsThePodStartWithoutNftables(t *testing.T) {
	if os.Getenv("FUSEBOX_TEST_POD") != "" {
		if err := runCapture([]string{"--proxy-uid=47500"}); err != nil {
			t.Fatal(err)
		}
		return
	}
	child := exec.CommandContext(t.Context(), "unshare", "--user", os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "FUSEBOX_TEST_POD=1")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	output, err := child.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "not captured") {
		t.Errorf("want success and a warning, got %v:\n%s", err, output)
	}
}
