// Command kubectl-fusebox is the kubectl plugin. On the PATH, it runs as `kubectl fusebox`.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the same ways to log in as kubectl

	"github.com/fusebox-dev/fusebox/internal/plugin"
)

func main() {
	args := os.Args[1:]
	// kubectl completes a plugin's arguments by running a program of this name, which may be a link to this one.
	if filepath.Base(os.Args[0]) == "kubectl_complete-fusebox" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := plugin.Run(ctx, args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr})
	stop()
	os.Exit(code)
}
