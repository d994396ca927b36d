//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

const (
	installer  = "dist/install.yaml"
	streamPort = 4752
)

// installation is what lasts from one install of dist/install.yaml to the next uninstall.
var installation struct {
	sync.Mutex
	done bool
	// shared is made by the first test that wants it.
	shared *fixture
}

// install applies dist/install.yaml, unless that has been done.
func install(t *testing.T) {
	t.Helper()
	installation.Lock()
	defer installation.Unlock()
	if !installation.done {
		mustRun(t, "kubectl", "apply", "--server-side", "-f", installer)
		awaitManagers(t)
		installation.done = true
	}
}

// uninstall takes the documented way, which also removes a Helm release's objects.
func uninstall(ctx context.Context) error {
	installation.Lock()
	defer installation.Unlock()
	installation.done, installation.shared = false, nil
	_, err := run(ctx, "make", "undeploy")
	return err
}

// awaitManagers returns once all replicas are ready, one leads, and the webhook answers.
func awaitManagers(t *testing.T) {
	t.Helper()
	mustRun(t, "kubectl", "-n", v1alpha1.ManagerNamespace, "rollout", "status", "deployment", v1alpha1.ManagerDeployment)
	eventually(t, func() error {
		probe := newPod(marker, "probe", injected)
		err := kube.Create(t.Context(), probe, client.DryRunAll)
		_, errLeader := findLeader(t.Context())
		return errors.Join(err, errLeader, unless(len(probe.Spec.InitContainers) > 0, "the webhook injects nothing"))
	})
}

func findLeader(ctx context.Context) (*corev1.Pod, error) {
	var (
		lease  coordinationv1.Lease
		leader corev1.Pod
	)
	if err := kube.Get(ctx, client.ObjectKey{Namespace: v1alpha1.ManagerNamespace, Name: v1alpha1.ManagerDeployment}, &lease); err != nil {
		return nil, err
	}
	name, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	if err := kube.Get(ctx, client.ObjectKey{Namespace: v1alpha1.ManagerNamespace, Name: name}, &leader); err != nil {
		return nil, err
	}
	return &leader, unless(leader.DeletionTimestamp == nil && time.Since(lease.Spec.RenewTime.Time) < 5*time.Second, "%s no longer leads", name)
}

func managerPods(t *testing.T) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	must(t, kube.List(t.Context(), &pods, client.InNamespace(v1alpha1.ManagerNamespace)))
	return pods.Items
}

// stopManagers returns once none is left. They are back when start has returned, or the test has ended.
func stopManagers(t *testing.T) (start func()) {
	t.Helper()
	scale := func(replicas int) {
		_, err := run(context.Background(), "kubectl", "-n", v1alpha1.ManagerNamespace, "scale", "deployment", v1alpha1.ManagerDeployment, fmt.Sprint("--replicas=", replicas))
		must(t, err)
	}
	t.Cleanup(func() { scale(2) })
	scale(0)
	awaitNoManagers(t)
	return func() {
		scale(2)
		awaitManagers(t)
	}
}

func awaitNoManagers(t *testing.T) {
	t.Helper()
	eventually(t, func() error { return unless(len(managerPods(t)) == 0, "managers are still running") })
}
