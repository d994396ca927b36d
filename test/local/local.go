// Package local runs Fusebox on loopback with no cluster: a real API server, and the real manager and sidecar
// programs from bin/. The sidecar is in proxy-env mode, and stands for a pod in Namespace.
package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/testenv"
	"github.com/fusebox-dev/fusebox/test/app"
	"github.com/fusebox-dev/fusebox/test/policytest"
)

// Namespace holds the pod, the Services and the policies. It is the kubeconfig's default.
const Namespace = "default"

const patience = time.Minute

// Stack is all that Start has started.
type Stack struct {
	Cluster *managertest.Cluster
	// Proxy and Admin are the sidecar's addresses.
	Proxy, Admin string

	stream  string
	manager *exec.Cmd
	undo    []func()
}

// Context ends at a signal that would have ended the program, which can then Stop its Stack.
func Context() context.Context {
	signal.Ignore(syscall.SIGPIPE) // as in `make demo | head`
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	return ctx
}

// Start returns once the sidecar of the named pod is in step with the manager.
func Start(ctx context.Context, pod string) (*Stack, error) {
	addresses, err := managertest.FreeAddresses(ctx, 3)
	if err != nil {
		return nil, err
	}
	s := &Stack{stream: addresses[0], Proxy: addresses[1], Admin: addresses[2]}
	if s.Cluster, err = managertest.Start(ctx); err != nil {
		return nil, err
	}
	s.undo = append(s.undo, func() { _ = s.Cluster.Stop() }, func() { end(s.manager) })
	if err = s.RestartManager(); err == nil {
		err = s.startSidecar(ctx, pod)
	}
	if err != nil {
		defer s.Stop()
		return nil, fmt.Errorf("%w\n%s", err, s.Logs())
	}
	return s, nil
}

// Stop ends every process and removes every file.
func (s *Stack) Stop() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
}

// RestartManager kills the manager, if there is one, and starts another.
func (s *Stack) RestartManager() (err error) {
	end(s.manager)
	s.manager, err = s.run("manager", nil, "--kubeconfig="+s.Cluster.ManagerKubeconfig, "--log-level=warn", "--stream-address="+s.stream,
		"--advertise-address=127.0.0.1", "--namespace="+v1alpha1.ManagerNamespace,
		"--webhook-address=0", "--metrics-address=0", "--health-address=0")
	return err
}

// startSidecar does the webhook's and the kubelet's parts.
func (s *Stack) startSidecar(ctx context.Context, name string) error {
	var ca []byte
	err := poll(ctx, "the manager's CA", func(ctx context.Context) (_ bool, err error) {
		ca, err = s.Cluster.CA(ctx)
		return len(ca) > 0, client.IgnoreNotFound(err)
	})
	if err != nil {
		return err
	}
	pod := managertest.Pod(Namespace, name, nil)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: pod.Spec.ServiceAccountName}}
	if err := errors.Join(s.Cluster.Client.Create(ctx, account), s.Cluster.Client.Create(ctx, pod)); err != nil {
		return err
	}
	tokenFile, err := s.Cluster.TokenFile(ctx, pod)
	if err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(s.Proxy)
	sidecar, err := s.run("sidecar", []string{"FUSEBOX_CA=" + string(ca)},
		"--manager="+s.stream, "--token-file="+tokenFile, "--capture=proxy-env", "--proxy-port="+port, "--admin-address="+s.Admin)
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func() { end(sidecar) })
	return s.AwaitManager(ctx)
}

// AwaitManager returns once the sidecar hears from the manager.
func (s *Stack) AwaitManager(ctx context.Context) error {
	return poll(ctx, "the sidecar to reach the manager", func(ctx context.Context) (bool, error) {
		metrics, err := s.Metrics(ctx)
		return err == nil && metrics.Sum("fusebox_sidecar_manager_connected") == 1, nil
	})
}

// Service is a backend with a Service in front.
type Service struct {
	*app.Backend
	// Address works with and without a policy, which the Service's DNS name would not outside a cluster.
	Address string
}

// Serve starts a backend. EndpointSlices refuse loopback addresses, so its Service is an ExternalName.
func (s *Stack) Serve(ctx context.Context, name string, protocol app.Protocol) (Service, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return Service{}, err
	}
	port := listener.Addr().(*net.TCPAddr).Port
	service := Service{Backend: app.Serve(name, protocol, listener), Address: fmt.Sprint("localhost:", port)}
	s.undo = append(s.undo, service.Stop)
	return service, s.Cluster.Client.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost", Ports: []corev1.ServicePort{{Port: int32(port)}}},
	})
}

// Await returns once the sidecar runs the named policy, and its status shows the state and so many callers.
func (s *Stack) Await(ctx context.Context, name string, state v1alpha1.State, callers int32) error {
	return poll(ctx, fmt.Sprint("policy ", name, " to be Ready and ", state), func(ctx context.Context) (bool, error) {
		policy := policytest.Named(Namespace, name)
		err := s.Cluster.Client.Get(ctx, client.ObjectKeyFromObject(policy), policy)
		status := policy.Status
		return policytest.Ready(policy) && status.State == state && status.Callers != nil && status.Callers.Total == callers, err
	})
}

// AwaitNoPolicy returns once the sidecar has no policy.
func (s *Stack) AwaitNoPolicy(ctx context.Context) error {
	return poll(ctx, "the sidecar to drop its policies", func(ctx context.Context) (bool, error) {
		metrics, err := s.Metrics(ctx)
		return metrics["fusebox_dry_run"] == nil, err
	})
}

// Kubectl runs kubectl at the top of the checkout, and returns its output.
func (s *Stack) Kubectl(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, s.Cluster.Kubectl, append([]string{"--kubeconfig=" + s.Cluster.Kubeconfig, "--cache-dir=" + s.Cluster.Dir}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = testenv.Path(), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return string(output), nil
}

// Metrics scrapes the sidecar.
func (s *Stack) Metrics(ctx context.Context) (app.Metrics, error) {
	return app.Scrape(ctx, http.DefaultClient, "http://"+s.Admin+"/metrics")
}

// Logs returns what the manager and the sidecar have printed.
func (s *Stack) Logs() string {
	logs, _ := os.ReadFile(filepath.Join(s.Cluster.Dir, "log"))
	return string(logs)
}

func (s *Stack) run(program string, env []string, args ...string) (*exec.Cmd, error) {
	log, err := os.OpenFile(filepath.Join(s.Cluster.Dir, "log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(testenv.Path("bin", program), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), log, log
	// In a group of its own it does not get the terminal's Ctrl-C, so Stop decides the order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, cmd.Start()
}

func end(cmd *exec.Cmd) {
	if cmd != nil && cmd.Process != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
}

func poll(ctx context.Context, what string, done wait.ConditionWithContextFunc) error {
	if err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, patience, true, done); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}
