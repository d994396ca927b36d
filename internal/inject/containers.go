package inject

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	captureContainerName = "fusebox-capture"
	tokenVolumeName      = "fusebox-token"
	tokenDir             = "/var/run/secrets/fusebox" //nolint:gosec // a path, not a secret
	caVariable           = "FUSEBOX_CA"

	defaultProxyPort = 4750
	// defaultUID is one that images do not use, and within the 65,536 of a pod with its own user namespace.
	defaultUID = 47500
)

// sidecarPosition is before the pod's first native sidecar, so that ours starts earlier and stops
// later, and otherwise after its init containers.
func sidecarPosition(pod *corev1.Pod) int {
	for i, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			return i
		}
	}
	return len(pod.Spec.InitContainers)
}

// freeUID returns a user that the pod does not name. The rules let that user's connections pass uncaptured.
func freeUID(pod *corev1.Pod) int64 {
	taken := map[int64]bool{}
	if context := pod.Spec.SecurityContext; context != nil && context.RunAsUser != nil {
		taken[*context.RunAsUser] = true
	}
	for _, c := range allContainers(pod) {
		if c.SecurityContext != nil && c.SecurityContext.RunAsUser != nil {
			taken[*c.SecurityContext.RunAsUser] = true
		}
	}
	return firstFree(taken, defaultUID)
}

// freePorts steps around the ports that the pod declares: the sidecar starts first and would take them from the app.
func freePorts(pod *corev1.Pod) (proxy, admin int32) {
	taken := map[int32]bool{}
	for _, c := range allContainers(pod) {
		for _, port := range c.Ports {
			taken[port.ContainerPort] = true
		}
	}
	proxy = firstFree(taken, defaultProxyPort)
	return proxy, firstFree(taken, proxy+1)
}

func firstFree[N int32 | int64](taken map[N]bool, n N) N {
	for taken[n] {
		n++
	}
	return n
}

func (p *plan) containers(pod *corev1.Pod) []corev1.Container {
	if p.mode == ProxyEnv {
		return []corev1.Container{p.sidecar(pod)}
	}
	return []corev1.Container{p.captureContainer(), p.sidecar(pod)}
}

// container is what our two containers have in common. As it stands, it meets the restricted Pod Security level.
func (p *plan) container(name string, args ...string) corev1.Container {
	return corev1.Container{
		Name:                     name,
		Image:                    p.options.Image,
		ImagePullPolicy:          p.options.ImagePullPolicy,
		Command:                  []string{"/sidecar"},
		Args:                     append(args, fmt.Sprint("--proxy-port=", p.proxyPort)),
		Resources:                p.resources,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot:             new(true),
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

func (p *plan) captureContainer() corev1.Container {
	c := p.container(captureContainerName, "capture", fmt.Sprint("--proxy-uid=", p.uid))
	if len(p.excludePorts) > 0 {
		c.Args = append(c.Args, "--exclude-ports="+commaList(p.excludePorts))
	}
	if len(p.excludeCIDRs) > 0 {
		c.Args = append(c.Args, "--exclude-cidrs="+commaList(p.excludeCIDRs))
	}
	// A process that is not root starts without its container's capabilities.
	c.SecurityContext.RunAsUser, c.SecurityContext.RunAsNonRoot = new(int64(0)), new(false)
	c.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN"}
	return c
}

func (p *plan) sidecar(pod *corev1.Pod) corev1.Container {
	c := p.container(ContainerName,
		"--manager="+p.options.Manager,
		"--token-file="+tokenDir+"/token",
		"--capture="+string(p.mode),
		fmt.Sprint("--admin-address=:", p.adminPort))
	c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	c.Env = []corev1.EnvVar{{Name: caVariable, Value: p.ca}}
	c.Ports = []corev1.ContainerPort{{Name: MetricsPortName, ContainerPort: p.adminPort}}
	c.VolumeMounts = []corev1.VolumeMount{{Name: tokenVolumeName, MountPath: tokenDir, ReadOnly: true}}
	// The app waits for the startup probe, so it runs often. The liveness probe is slow to judge,
	// because a restart cuts every connection.
	c.StartupProbe = p.probe("/readyz", 1, 120)
	c.LivenessProbe = p.probe("/healthz", 10, 6)
	// Without rules any user but root will do, which suits clusters that assign users themselves.
	if context := pod.Spec.SecurityContext; p.mode == NFTables || context != nil && context.RunAsUser != nil && *context.RunAsUser == 0 {
		c.SecurityContext.RunAsUser, c.SecurityContext.RunAsGroup = &p.uid, &p.uid
	}
	return c
}

func (p *plan) probe(path string, periodSeconds, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(p.adminPort)}},
		PeriodSeconds: periodSeconds, TimeoutSeconds: 5, FailureThreshold: failures,
	}
}

func tokenVolume() corev1.Volume {
	token := &corev1.ServiceAccountTokenProjection{Audience: TokenAudience, Path: "token", ExpirationSeconds: new(int64(3600))}
	return corev1.Volume{Name: tokenVolumeName, VolumeSource: corev1.VolumeSource{
		Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{{ServiceAccountToken: token}}},
	}}
}

func (p *plan) missingPullSecrets(pod *corev1.Pod) (secrets []corev1.LocalObjectReference) {
	for _, name := range p.options.ImagePullSecrets {
		if secret := (corev1.LocalObjectReference{Name: name}); !slices.Contains(pod.Spec.ImagePullSecrets, secret) {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

func commaList[T fmt.Stringer](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.String()
	}
	return strings.Join(texts, ",")
}
