//go:build e2e

// Package e2e tests Fusebox with real pods, in the throwaway cluster that $E2E_KUBECONFIG names: one dual-stack node
// that has the images of `make e2e-images`. Pods are driven through the API server.
//
// Tests that disturb the manager or the API server run one at a time, with pods of their own. Go runs the parallel tests
// after those, and they share pods: each Service has a port, and so a backend, to itself.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/testenv"
)

const (
	appImage = "localhost/fusebox-e2e:dev"
	// marker is a label on the suite's namespaces. It is also a namespace, which outlives an interrupted run
	// and tells the next that the install in the cluster is the suite's own.
	marker = "fusebox-e2e"
	// patience is how long anything may take on a busy machine.
	patience = 90 * time.Second
)

// The cluster under test.
var (
	kubeconfig = os.Getenv("E2E_KUBECONFIG")
	kube       client.Client
	apiURL     string
	apiClient  *http.Client
)

func TestMain(m *testing.M) {
	log.SetFlags(0)
	ctrllog.SetLogger(logr.Discard())
	ctx := context.Background()
	if err := connect(); err != nil {
		log.Fatal(err)
	}
	if err := claimCluster(ctx); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := errors.Join(tidy(ctx), kube.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: marker}})); err != nil {
		log.Fatal(err)
	}
}

func connect() error {
	if kubeconfig == "" {
		return errors.New("set E2E_KUBECONFIG to the kubeconfig of a throwaway cluster, or run `make test-e2e-kind`")
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, apiURL = -1, config.Host
	if apiClient, err = rest.HTTPClientFor(config); err != nil {
		return err
	}
	kube, err = client.New(config, client.Options{HTTPClient: apiClient})
	return errors.Join(err, v1alpha1.AddToScheme(scheme.Scheme))
}

// claimCluster refuses a cluster that somebody may be using, and clears what an interrupted run has left.
func claimCluster(ctx context.Context) error {
	var nodes corev1.NodeList
	if err := kube.List(ctx, &nodes); err != nil {
		return err
	}
	if len(nodes.Items) != 1 {
		return fmt.Errorf("the suite pauses the API server, so it wants a throwaway cluster of one node; this has %d", len(nodes.Items))
	}
	own := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: marker}}
	if kube.Get(ctx, client.ObjectKeyFromObject(own), own) == nil && own.DeletionTimestamp == nil {
		return tidy(ctx)
	}
	found, err := run(ctx, "kubectl", "get", "crd", "circuitbreakerpolicies.fusebox.dev", "--ignore-not-found", "-o", "name")
	if err != nil {
		return err
	}
	if found != "" {
		return errors.New("this cluster has an install of Fusebox, which the suite would delete with all its policies")
	}
	return poll(ctx, func() error { return kube.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: marker}}) })
}

func tidy(ctx context.Context) error {
	_, err := run(ctx, "kubectl", "delete", "namespaces", "--selector", marker, "--wait=false")
	return errors.Join(err, uninstall(ctx))
}

// run runs a program at the top of the checkout, against the cluster under test.
func run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = testenv.Path(), []string{"KUBECONFIG=" + kubeconfig}
	// Nothing else, since MAKEFLAGS and Helm's variables could name another cluster.
	for _, name := range []string{"PATH", "HOME"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func mustRun(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := run(t.Context(), program, args...)
	must(t, err)
	return output
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// poll returns the last complaint of a check that does not pass in time.
func poll(ctx context.Context, check func() error) (complaint error) {
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		complaint = check()
		return complaint == nil, nil
	})
	return errors.Join(err, complaint)
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	must(t, poll(t.Context(), check))
}

// unless makes a check's complaint.
func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
