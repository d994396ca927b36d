// Package managertest surrounds a real manager with a real API server and real agents, for tests and benchmarks.
package managertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/certs"
	"github.com/fusebox-dev/fusebox/internal/inject"
	"github.com/fusebox-dev/fusebox/internal/testenv"
)

const account = "caller"

// Cluster is an API server with the manager's namespace and RBAC installed.
type Cluster struct {
	*testenv.Env
	// Client is an administrator's.
	Client client.WithWatch
	// ManagerConfig and the file ManagerKubeconfig have the manager's permissions and no more.
	ManagerConfig     *rest.Config
	ManagerKubeconfig string
	// Dir is removed by Stop.
	Dir string
}

// Start boots a cluster.
func Start(ctx context.Context, options ...func(*envtest.Environment)) (*Cluster, error) {
	env, err := testenv.Start(options...)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Env: env, Dir: env.Envtest.ControlPlane.APIServer.CertDir}
	if err := c.install(ctx); err != nil {
		return nil, errors.Join(err, env.Stop())
	}
	return c, nil
}

func (c *Cluster) install(ctx context.Context) (err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	config := rest.CopyConfig(c.Config)
	config.QPS = -1
	if c.Client, err = client.NewWithWatch(config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	if err := c.CreateNamespace(ctx, v1alpha1.ManagerNamespace, nil); err != nil {
		return err
	}
	if err := c.Apply(ctx, "config/rbac/role.yaml", "config/rbac/access.yaml"); err != nil {
		return err
	}
	user, err := c.Envtest.AddUser(envtest.User{
		Name:   "system:serviceaccount:" + v1alpha1.ManagerNamespace + ":" + v1alpha1.ManagerDeployment,
		Groups: []string{"system:serviceaccounts"},
	}, nil)
	if err != nil {
		return err
	}
	kubeconfig, err := user.KubeConfig()
	if err != nil {
		return err
	}
	c.ManagerConfig, c.ManagerKubeconfig = user.Config(), filepath.Join(c.Dir, "manager.kubeconfig")
	return os.WriteFile(c.ManagerKubeconfig, kubeconfig, 0o600)
}

// Apply applies files of the checkout with kubectl.
func (c *Cluster) Apply(ctx context.Context, files ...string) error {
	args := []string{"--kubeconfig", c.Kubeconfig, "--cache-dir", filepath.Join(c.Dir, "kubectl"), "apply", "--validate=false"}
	for _, file := range files {
		args = append(args, "-f", testenv.Path(file))
	}
	if out, err := exec.CommandContext(ctx, c.Kubectl, args...).CombinedOutput(); err != nil { //nolint:gosec // the test cluster's own kubectl
		return fmt.Errorf("kubectl apply: %w: %s", err, out)
	}
	return nil
}

// CreateNamespace creates a namespace with the service account that Pod uses.
func (c *Cluster) CreateNamespace(ctx context.Context, name string, labels map[string]string) error {
	if err := c.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}); err != nil {
		return err
	}
	return c.Client.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: account}})
}

// Pod returns a pod to be created.
func Pod(namespace, name string, labels map[string]string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels},
		Spec:       corev1.PodSpec{ServiceAccountName: account, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}
}

// Token returns a token such as the kubelet would project into pod. For a pod with no name, it is bound to none.
func (c *Cluster) Token(ctx context.Context, pod *corev1.Pod, audiences ...string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	if pod.Name != "" {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{Kind: "Pod", APIVersion: "v1", Name: pod.Name, UID: pod.UID}
	}
	owner := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: account}}
	err := c.Client.SubResource("token").Create(ctx, owner, request)
	return request.Status.Token, err
}

// TokenFile writes the token of a pod's sidecar to a file, and returns its path.
func (c *Cluster) TokenFile(ctx context.Context, pod *corev1.Pod) (string, error) {
	token, err := c.Token(ctx, pod, inject.TokenAudience)
	if err != nil {
		return "", err
	}
	path := filepath.Join(c.Dir, string(pod.UID))
	return path, os.WriteFile(path, []byte(token), 0o600)
}

// CA returns the manager's CA, once a manager has stored it.
func (c *Cluster) CA(ctx context.Context) ([]byte, error) {
	var secret corev1.Secret
	err := c.Client.Get(ctx, client.ObjectKey{Namespace: v1alpha1.ManagerNamespace, Name: certs.SecretName}, &secret)
	return secret.Data[corev1.TLSCertKey], err
}

// FreeAddresses returns n different loopback addresses that were free a moment ago.
func FreeAddresses(ctx context.Context, n int) (addresses []string, err error) {
	for range n {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}
