package main

import (
	"os/exec"
	"strings"
	"testing"
)

// Every pod pays for what the sidecar links.
func TestLinksNoKubernetes(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(out), "internal/guard") {
		t.Fatalf("go list gave %q and %v", out, err)
	}
	for name := range strings.FieldsSeq(string(out)) {
		if strings.Contains(name, "k8s.io/") {
			t.Errorf("it imports %s", name)
		}
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for _, flag := range []string{"--capture=iptables", "--proxy-port=65536"} {
		name, value, _ := strings.Cut(flag, "=")
		if _, err := parseFlags([]string{flag}); err == nil || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), value) {
			t.Errorf("%s gave %v", flag, err)
		}
	}
}
