package inject

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// noProxy names the usual metadata address besides its range, because many clients read no CIDRs.
const noProxy = "localhost,127.0.0.1,::1,$(KUBERNETES_SERVICE_HOST),169.254.169.254,169.254.0.0/16"

// planProxyEnv points each container that starts after the sidecar at it, but for those that have
// a proxy of their own: that may be their only way out of the cluster.
func (in *injector) planProxyEnv(ctx context.Context, pod *corev1.Pod, p *plan) error {
	p.proxyEnv = map[string][]corev1.EnvVar{}
	var leftAlone []string
	for _, c := range allContainers(pod)[p.position:] {
		names, err := in.variableNames(ctx, pod.Namespace, &c)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(names, namesProxy) {
			leftAlone = append(leftAlone, c.Name)
		} else {
			p.proxyEnv[c.Name] = p.proxyVariables(names)
		}
	}
	if len(leftAlone) > 0 {
		p.gap = newGap(PartialProxy, "Calls from containers that set their own proxy variables are not protected (%s); "+
			"remove the variables, or use nftables capture.", strings.Join(leftAlone, ", "))
	}
	return nil
}

func namesProxy(variable string) bool {
	return slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy", "grpc_proxy"}, strings.ToLower(variable))
}

// variableNames lists the container's variables, as far as they can be seen without reading Secrets or the image.
func (in *injector) variableNames(ctx context.Context, namespace string, c *corev1.Container) ([]string, error) {
	var names []string
	for _, variable := range c.Env {
		names = append(names, variable.Name)
	}
	for _, source := range c.EnvFrom {
		if source.ConfigMapRef == nil {
			continue
		}
		var configMap corev1.ConfigMap
		err := in.reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: source.ConfigMapRef.Name}, &configMap)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		for key := range configMap.Data {
			names = append(names, source.Prefix+key)
		}
	}
	return names, nil
}

// proxyVariables come in both letter cases, since clients differ in which they read. A container's
// own NO_PROXY is kept, and the other spelling includes it.
func (p *plan) proxyVariables(own []string) []corev1.EnvVar {
	var variables []corev1.EnvVar
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"} {
		variables = append(variables, corev1.EnvVar{Name: name, Value: fmt.Sprint("http://127.0.0.1:", p.proxyPort)})
	}
	exceptions := []string{noProxy}
	for _, prefix := range p.excludeCIDRs {
		exceptions = append(exceptions, prefix.String())
	}
	var missing []string
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		if slices.Contains(own, name) {
			exceptions = append(exceptions, "$("+name+")")
		} else {
			missing = append(missing, name)
		}
	}
	for _, name := range missing {
		variables = append(variables, corev1.EnvVar{Name: name, Value: strings.Join(exceptions, ",")})
	}
	return variables
}
