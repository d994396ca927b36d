package plugin

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const completionTimeout = 3 * time.Second

// nameSource lists the names that may stand in one place of a command line.
type nameSource func(*cluster, context.Context) ([]string, error)

// completeArgs completes each argument from the source in the same position.
func (in *invocation) completeArgs(sources ...nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(sources) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return in.complete(cmd.Context(), sources[len(args)], prefix)
	}
}

// complete offers nothing when the cluster cannot tell, since a shell has no place for an error.
func (in *invocation) complete(ctx context.Context, source nameSource, prefix string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	var names []string
	if c, err := in.connect(); err == nil {
		names, _ = source(c, ctx)
	}
	return starting(names, prefix)
}

func starting(names []string, prefix string) ([]string, cobra.ShellCompDirective) {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func (in *invocation) completeFlags(root *cobra.Command) {
	for flag, complete := range map[string]cobra.CompletionFunc{
		"output": cobra.FixedCompletions([]string{string(formatJSON)}, cobra.ShellCompDirectiveNoFileComp),
		"namespace": func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
			return in.complete(cmd.Context(), (*cluster).namespaceNames, prefix)
		},
		"context": func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
			config, _ := in.kube.ToRawKubeConfigLoader().RawConfig()
			return starting(slices.Collect(maps.Keys(config.Contexts)), prefix)
		},
	} {
		cobra.CheckErr(root.RegisterFlagCompletionFunc(flag, complete))
	}
}

// serviceNames lists the targets of the policies in the user's namespace.
func (c *cluster) serviceNames(ctx context.Context) ([]string, error) {
	list, err := c.listPolicies(ctx, c.namespace)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, p := range list.Items {
		if target := p.Target(); target.Namespace == c.namespace {
			names = append(names, target.Name)
		} else {
			names = append(names, target.Name+"."+target.Namespace)
		}
	}
	return names, nil
}

func (c *cluster) podNames(ctx context.Context) ([]string, error) {
	return c.names(ctx, "Pod", c.namespace)
}

func (c *cluster) namespaceNames(ctx context.Context) ([]string, error) {
	return c.names(ctx, "Namespace", "")
}

// names lists the objects of a kind in the core API group.
func (c *cluster) names(ctx context.Context, kind, namespace string) ([]string, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind + "List"))
	err := c.List(ctx, &list, client.InNamespace(namespace))
	var names []string
	for _, object := range list.Items {
		names = append(names, object.Name)
	}
	return names, err
}
