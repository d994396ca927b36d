// Package testenv runs a private kube-apiserver and etcd with the Fusebox CRD installed, for tests and the demo.
// It never reads a kubeconfig, so it cannot touch a real cluster.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// patience is how long the servers may take to start or stop on a busy machine.
const patience = 2 * time.Minute

// Env is a running control plane. It has no kubelet, scheduler or controller manager.
type Env struct {
	// Config and the file at Kubeconfig belong to a cluster administrator.
	Config     *rest.Config
	Kubeconfig string
	// Kubectl is the path of a kubectl that matches the server.
	Kubectl string
	// Envtest gives access to the rest: more users, and the address and certificates for webhooks.
	Envtest *envtest.Environment
}

// Start boots the control plane from the programs in $KUBEBUILDER_ASSETS, else from those that
// `make envtest` fetched. Each option may adjust the environment first.
func Start(options ...func(*envtest.Environment)) (*Env, error) {
	programs := os.Getenv("KUBEBUILDER_ASSETS")
	if programs == "" {
		programs = Path("bin", "envtest")
	}
	if _, err := os.Stat(filepath.Join(programs, "kube-apiserver")); err != nil {
		return nil, fmt.Errorf("run `make envtest` or set KUBEBUILDER_ASSETS: %w", err)
	}
	plane := &envtest.Environment{
		UseExistingCluster:       new(false),
		BinaryAssetsDirectory:    programs,
		CRDInstallOptions:        envtest.CRDInstallOptions{Paths: []string{Path("config", "crd", "bases")}, MaxTime: patience},
		ErrorIfCRDPathMissing:    true,
		ControlPlaneStartTimeout: patience,
		ControlPlaneStopTimeout:  patience,
	}
	for _, option := range options {
		option(plane)
	}
	config, err := plane.Start()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the control plane: %w", err), plane.Stop())
	}
	// The API server's own directory is removed when it stops.
	kubeconfig := filepath.Join(plane.ControlPlane.APIServer.CertDir, "admin.kubeconfig")
	if err := os.WriteFile(kubeconfig, plane.KubeConfig, 0o600); err != nil {
		return nil, errors.Join(err, plane.Stop())
	}
	return &Env{Config: config, Kubeconfig: kubeconfig, Kubectl: plane.ControlPlane.KubectlPath, Envtest: plane}, nil
}

// Stop ends the servers and removes their files.
func (e *Env) Stop() error {
	return e.Envtest.Stop()
}

// Path returns the absolute path of a file in the checkout that this program was built from.
func Path(elem ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", filepath.Join(elem...))
}
