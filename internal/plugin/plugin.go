// Package plugin is `kubectl fusebox`. It talks only to the API server, with the user's own credentials.
// Each command first gathers a report, which it then prints as text or as JSON.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

// errReported ends a command with a failure that its report already explains.
var errReported = errors.New("see the report")

// The libraries would log what each command reports better itself.
func init() {
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
}

// invocation is one run of the plugin: its streams and the flags that all commands share.
type invocation struct {
	genericiooptions.IOStreams
	kube             *genericclioptions.ConfigFlags
	managerNamespace string
	output           format
	allNamespaces    bool
	now              func() time.Time
}

// Run runs one command line and returns its exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	in := &invocation{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true), now: time.Now}
	root := in.root()
	root.SetArgs(append([]string{}, args...)) // cobra reads os.Args in place of a nil list
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(streams.ErrOut, "error:", text.OneLine(err.Error()))
	}
	return 1
}

func (in *invocation) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-fusebox",
		Short: "See and steer Fusebox circuit breakers",
		Long: "See and steer Fusebox circuit breakers.\n\n" +
			"SERVICE is a Service's name, or NAME.NAMESPACE.\nAll of kubectl's connection flags work, such as --as and --server.",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl fusebox"},
		SilenceUsage:  true,
		SilenceErrors: true,
		Args:          knownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },

		SuggestionsMinimumDistance: 2,
	}
	root.SetIn(in.In)
	root.SetOut(in.Out)
	root.SetErr(in.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	in.addFlags(root.PersistentFlags())
	in.completeFlags(root)
	root.AddCommand(in.statusCommand(), in.topCommand(), in.explainCommand(), in.checkCommand())
	root.AddCommand(in.steeringCommands()...)
	return root
}

func (in *invocation) addFlags(flags *pflag.FlagSet) {
	in.kube.AddFlags(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = flag.Name != "namespace" && flag.Name != "context" && flag.Name != "kubeconfig"
	})
	flags.Lookup("kubeconfig").Usage, flags.Lookup("namespace").Usage = "The kubeconfig file to use", "The namespace to work in"
	flags.VarP(&in.output, "output", "o", "Output format: json")
	flags.StringVar(&in.managerNamespace, "fusebox-namespace", v1alpha1.ManagerNamespace, "Where it runs")
}

func (in *invocation) addAllNamespaces(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&in.allNamespaces, "all-namespaces", "A", false, "Look at every namespace")
}

func knownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if near := root.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("there is no command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("there is no command %q; see `kubectl fusebox --help`", args[0])
}

// argsAsInUse wants one argument for each word after the first in the command's Use.
func argsAsInUse(cmd *cobra.Command, args []string) error {
	if len(args) != len(strings.Fields(cmd.Use))-1 {
		return fmt.Errorf("wrong number of arguments; use `kubectl fusebox %s`", cmd.Use)
	}
	return nil
}

// action is a command's work, once it is connected.
type action func(ctx context.Context, c *cluster, args []string) error

func (in *invocation) connected(act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := in.connect()
		if err != nil {
			return err
		}
		return c.advise(act(cmd.Context(), c, args))
	}
}
