// Manager is the Fusebox control plane. It turns policies into sidecar config, turns sidecars' reports into status,
// and injects the sidecar into pods.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/manager"
)

// gcPercent is half of Go's default, because most of the heap belongs to connections and lives as long as they do.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "manager:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		opts  manager.Options
		level slog.Level
	)
	flags := flag.NewFlagSet("manager", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "`path` of a kubeconfig, to run outside the cluster; no other is ever read")
	flags.StringVar(&opts.Namespace, "namespace", cmp.Or(os.Getenv("POD_NAMESPACE"), v1alpha1.ManagerNamespace), "`namespace` of the manager's Service, Secret and Lease")
	flags.StringVar(&opts.ServiceName, "service-name", v1alpha1.ManagerDeployment, "`name` of the manager's Service")
	flags.StringVar(&opts.PodName, "pod-name", cmp.Or(os.Getenv("POD_NAME"), v1alpha1.ManagerDeployment), "`name` of this replica")
	flags.StringVar(&opts.AdvertiseHost, "advertise-address", cmp.Or(os.Getenv("POD_IP"), "127.0.0.1"), "`host` at which sidecars reach this replica")
	flags.StringVar(&opts.ClusterDomain, "cluster-domain", "cluster.local", "the cluster's DNS `domain`")
	flags.StringVar(&opts.StreamAddress, "stream-address", ":4752", "`address` for sidecars")
	flags.StringVar(&opts.WebhookAddress, "webhook-address", ":9443", "`address` of the pod webhook, or 0 for none")
	flags.StringVar(&opts.MetricsAddress, "metrics-address", ":8080", "`address` of /metrics, or 0 for none")
	flags.StringVar(&opts.HealthAddress, "health-address", ":8081", "`address` of /healthz and /readyz, or 0 for none")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "`level` of the log: debug, info, warn or error")
	opts.Inject.BindFlags(flags)
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}

	log := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	ctrl.SetLogger(log)
	klog.SetLogger(log)
	config, err := clusterConfig(*kubeconfig)
	if err != nil {
		return fmt.Errorf("finding the cluster (outside one, give --kubeconfig): %w", err)
	}
	return manager.Run(ctrl.SetupSignalHandler(), config, opts)
}

func clusterConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		return rest.InClusterConfig()
	}
	return clientcmd.BuildConfigFromFlags("", kubeconfig)
}
