// Package inject is the pod webhook: it adds the sidecar to pods that opted in.
//
// It never refuses a pod, and never returns a patch that would get one refused. A pod that cannot
// take the sidecar is admitted as it is, with an annotation that says why; Inspect reads that back.
package inject

import (
	"flag"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

// Names that the webhook shares with the manager, the manifests and users.
const (
	// Path is where the webhook configuration expects the handler.
	Path = "/inject"
	// ContainerName is the sidecar's name in a pod.
	ContainerName = v1alpha1.SidecarContainer
	// MetricsPortName names the sidecar's port for metrics and probes.
	MetricsPortName = "fusebox-metrics"
	// TokenAudience is the audience of the token that a sidecar shows the manager.
	TokenAudience = "fusebox"
	// InjectedLabel is "true" on pods that have the sidecar.
	InjectedLabel = "fusebox.dev/injected"
)

// Mode is the way in which an app's connections reach the sidecar.
type Mode string

// The capture modes.
const (
	NFTables Mode = v1alpha1.CaptureNftables
	ProxyEnv Mode = v1alpha1.CaptureProxyEnv
)

// ParseMode reads a mode in any letter case.
func ParseMode(text string) (Mode, error) {
	mode := Mode(strings.ToLower(strings.TrimSpace(text)))
	if mode != NFTables && mode != ProxyEnv {
		return "", fmt.Errorf("%.50q is neither %s nor %s", text, NFTables, ProxyEnv)
	}
	return mode, nil
}

// Options are the settings that hold for the whole cluster.
type Options struct {
	Image           string
	ImagePullPolicy corev1.PullPolicy
	// ImagePullSecrets are added to each injected pod, and looked up in its namespace.
	ImagePullSecrets []string
	// Manager is the host and port that sidecars connect to.
	Manager string
	// CA returns the PEM by which sidecars recognise the manager, or nothing while there is none.
	CA func() []byte
	// DefaultCapture applies where neither the pod nor its namespace decides. Unset, it is NFTables.
	DefaultCapture Mode
	// Resources replaces the sidecar's default requests and limits, value by value.
	Resources corev1.ResourceRequirements
}

// BindFlags defines a flag for each option but Manager and CA.
func (o *Options) BindFlags(flags *flag.FlagSet) {
	flags.StringVar(&o.Image, "sidecar-image", "", "`image` of the injected containers")
	flags.Func("sidecar-image-pull-policy", "pull `policy` of that image: Always, IfNotPresent or Never", func(text string) error {
		switch o.ImagePullPolicy = corev1.PullPolicy(text); o.ImagePullPolicy {
		case corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever:
			return nil
		default:
			return fmt.Errorf("%q is not Always, IfNotPresent or Never", text)
		}
	})
	flags.Func("sidecar-image-pull-secrets", "comma-separated `names` of pull secrets to add to injected pods", func(text string) error {
		o.ImagePullSecrets = strings.Fields(strings.ReplaceAll(text, ",", " "))
		return nil
	})
	flags.Func("default-capture", "capture `mode` where pod and namespace name none: nftables (default) or proxy-env", func(text string) (err error) {
		o.DefaultCapture, err = ParseMode(text)
		return err
	})
	for _, knob := range sizeKnobs {
		flags.Func(strings.TrimPrefix(knob.annotation, annotationPrefix), fmt.Sprintf("the sidecar's %s %s, a `quantity`", knob.resource, knob.kind), func(text string) error {
			return knob.set(&o.Resources, text)
		})
	}
}
