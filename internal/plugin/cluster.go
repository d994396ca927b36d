package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

const (
	dialTimeout = 5 * time.Second
	// requestTimeout holds unless --request-timeout is given. It also ends watches, which then start again.
	requestTimeout = time.Minute
)

var errNoCRD = errors.New("this cluster has no CircuitBreakerPolicy type; install Fusebox, or choose another cluster with --context")

// cluster is the connection to the API server.
type cluster struct {
	client.WithWatch
	core corev1client.CoreV1Interface
	host string
	// namespace is the one that the user is in. scope is the same, or empty for all namespaces.
	namespace, scope string
	managerNamespace string
	now              func() time.Time
}

func (in *invocation) connect() (*cluster, error) {
	config, namespace, err := in.loadConfig()
	if err != nil {
		return nil, err
	}
	c := &cluster{host: config.Host, namespace: namespace, managerNamespace: in.managerNamespace, now: in.now}
	if !in.allNamespaces {
		c.scope = namespace
	}
	if err := c.dial(config); err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w; check it with `kubectl config view`", err)
	}
	return c, nil
}

func (in *invocation) loadConfig() (config *rest.Config, namespace string, err error) {
	loader := in.kube.ToRawKubeConfigLoader()
	if config, err = loader.ClientConfig(); err == nil {
		namespace, _, err = loader.Namespace()
	}
	// Without a kubeconfig the library falls back on a port of localhost, where no cluster has listened for years.
	if clientcmd.IsEmptyConfig(err) || (err == nil && config.Host == clientcmd.ClusterDefaults.Server && *in.kube.APIServer == "") {
		return nil, "", errors.New("no cluster is configured; set KUBECONFIG, or choose one with `kubectl config use-context`")
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot use the kubeconfig: %w; see `kubectl config get-contexts`", err)
	}
	config.QPS = -1
	config.UserAgent = "kubectl-fusebox"
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	if config.Timeout == 0 {
		config.Timeout = requestTimeout
	}
	return config, namespace, nil
}

func (c *cluster) dial(config *rest.Config) error {
	scheme := runtime.NewScheme()
	types := runtime.NewSchemeBuilder(v1alpha1.AddToScheme, corev1.AddToScheme, appsv1.AddToScheme,
		coordinationv1.AddToScheme, discoveryv1.AddToScheme, admissionv1.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		return err
	}
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	if c.core, err = corev1client.NewForConfigAndClient(config, transport); err != nil {
		return err
	}
	c.WithWatch, err = client.NewWithWatch(config, client.Options{Scheme: scheme, Mapper: knownKinds(scheme), HTTPClient: transport})
	return err
}

// knownKinds saves the round trips of discovery.
func knownKinds(scheme *runtime.Scheme) meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for kind := range scheme.AllKnownTypes() {
		scope := meta.RESTScopeNamespace
		if kind.Kind == "Namespace" || kind.Group == admissionv1.GroupName {
			scope = meta.RESTScopeRoot
		}
		mapper.Add(kind, scope)
	}
	return mapper
}

// advise adds the next step to the errors that any command can meet.
func (c *cluster) advise(err error) error {
	var unreachable *url.Error
	switch {
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted")
	case errors.As(err, &unreachable):
		return fmt.Errorf("cannot reach the cluster at %s (%w); check your network and `kubectl config current-context`", c.host, unreachable.Err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster at %s does not accept your credentials; log in again", c.host)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w; ask an administrator for that permission, or choose another namespace with -n", err)
	default:
		return err
	}
}

// where names the scope in a sentence.
func (c *cluster) where() string {
	if c.scope == "" {
		return "all namespaces"
	}
	return "namespace " + c.scope
}
