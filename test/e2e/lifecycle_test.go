//go:build e2e

package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/testenv"
	"github.com/fusebox-dev/fusebox/test/app"
)

func TestHelmInstallUpgradeAndUninstall(t *testing.T) {
	must(t, uninstall(t.Context()))
	t.Cleanup(func() { must(t, uninstall(context.Background())) })
	helm := func(args ...string) {
		mustRun(t, testenv.Path("bin", "helm"), append(args, "--namespace", v1alpha1.ManagerNamespace)...)
	}
	helm("install", "fusebox", "charts/fusebox", "--create-namespace", "--wait")
	awaitManagers(t)
	b := blockCalls(t)

	old := managerPods(t)
	helm("upgrade", "fusebox", "charts/fusebox", "--reset-then-reuse-values", "--set", "manager.podAnnotations.upgraded=yes", "--wait")
	eventually(t, func() error {
		pods := managerPods(t)
		return unless(len(pods) == len(old) && pods[0].Annotations["upgraded"] != "" && pods[1].Annotations["upgraded"] != "", "old managers are still running")
	})
	awaitManagers(t)
	b.expectBlocked(t)
	// The old sidecar takes config from the new managers, and reports to them.
	s := b.service(t, app.HTTP)
	s.protect(t, tripsOnFive+noEjection+staysOpen)
	s.trip(t, b.caller, s.load())
	s.awaitState(t, v1alpha1.StateOpen)
	b.tripped.awaitEvents(t, "Normal Closed", "Warning Opened")

	helm("uninstall", "fusebox")
	b.expectFreed(t)
}

func TestUninstallLeavesPodsPassingTraffic(t *testing.T) {
	install(t)
	b := blockCalls(t)
	must(t, uninstall(t.Context()))
	b.expectFreed(t)
}

// blocked is a caller with steady traffic, and two healthy Services that its sidecar would reject for an hour or for ever.
type blocked struct {
	*fixture
	forced, tripped *service
	calls           steady
}

func blockCalls(t *testing.T) *blocked {
	t.Helper()
	b := &blocked{fixture: own(t)}
	b.forced, b.tripped = b.service(t, app.HTTP), b.service(t, app.HTTP)
	b.forced.protect(t, "override: {state: Open}")
	b.tripped.protect(t, tripsOnFive+noEjection+staysOpen)
	b.tripped.trip(t, b.caller, b.tripped.load())
	b.tripped.set(t, app.Fault{})
	b.expectBlocked(t)
	b.calls = b.caller.startSteady(t, b.protectedServices(t)...)
	return b
}

func (b *blocked) expectBlocked(t *testing.T) {
	t.Helper()
	b.caller.expect(t, b.forced.load(), app.Outcomes{"503 open": 3})
	b.caller.expect(t, b.tripped.load(), app.Outcomes{"503 open": 3})
}

func (b *blocked) expectFreed(t *testing.T) {
	t.Helper()
	awaitNoManagers(t)
	b.caller.expect(t, b.forced.load(), app.Outcomes{app.OK: 10})
	b.caller.expect(t, b.tripped.load(), app.Outcomes{app.OK: 10})
	b.calls.expectNoLoss(t)
	if left := mustRun(t, "kubectl", "get", "crds,mutatingwebhookconfigurations,clusterroles,clusterrolebindings", "-o", "name"); strings.Contains(left, "fusebox") {
		t.Errorf("the uninstall left something of Fusebox among:\n%s", left)
	}
	// The namespace is still opted in, and a new pod there starts without a sidecar.
	createPod(t, b.namespace, "newcomer").await(t).expect(t, b.forced.load(), app.Outcomes{app.OK: 1})
}

func TestRunningInstallShowsNoDrift(t *testing.T) {
	shared(t)
	mustRun(t, "kubectl", "diff", "--server-side", "-f", installer)
	mustRun(t, "kubectl", "diff", "-f", installer)
}
