package manager

import (
	"context"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller"
)

// +kubebuilder:rbac:groups=coordination.k8s.io,namespace=fusebox-system,resources=leases,verbs=create
// +kubebuilder:rbac:groups=coordination.k8s.io,namespace=fusebox-system,resources=leases,resourceNames=fusebox-manager,verbs=get;update

const (
	leaseDuration = 10 * time.Second
	renewDeadline = 7 * time.Second
	retryPeriod   = time.Second
	// A replica that has not heard from the API server for staleAfter stops vouching for its endpoints.
	staleAfter = 10 * time.Second
)

// election takes the place of controller-runtime's, which ends the process when the lease is lost. That happens
// whenever the API server pauses, and a restarted manager could then serve nothing.
//
// It wraps the lock, because every reading of the lease tells both who leads and that the API server answers.
type election struct {
	resourcelock.Interface
	controller *controller.Controller
	address    string

	// mu orders the announcements.
	mu      sync.Mutex
	silence *time.Timer
}

// newElection puts the replica's address into its identity, which is how followers learn the leader's.
func newElection(config *rest.Config, namespace, pod, address string, c *controller.Controller) (*election, error) {
	config = rest.CopyConfig(config)
	config.Timeout = renewDeadline / 2 // one hung request must not cost the lease
	leases, err := coordinationv1.NewForConfig(config)
	return &election{controller: c, address: address, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.ManagerDeployment},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: pod + "_" + address},
	}}, err
}

func (e *election) run(ctx context.Context) error {
	e.silence = time.AfterFunc(staleAfter, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.controller.Hub.Announce("", true)
	})
	defer e.silence.Stop()
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock:            e,
			LeaseDuration:   leaseDuration,
			RenewDeadline:   renewDeadline,
			RetryPeriod:     retryPeriod,
			ReleaseOnCancel: true,
			Callbacks:       leaderelection.LeaderCallbacks{OnStartedLeading: e.controller.Lead, OnStoppedLeading: func() {}},
		})
		if err != nil {
			return err
		}
		elector.Run(ctx)
	}
	return nil
}

func (e *election) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := e.Interface.Get(ctx)
	if err == nil {
		e.heard(record.HolderIdentity)
	}
	return record, raw, err
}

func (e *election) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := e.Interface.Update(ctx, record)
	if err == nil {
		e.heard(record.HolderIdentity)
	}
	return err
}

func (e *election) heard(holder string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.silence.Reset(staleAfter)
	_, address, _ := strings.Cut(holder, "_")
	if address == e.address {
		address = ""
	}
	e.controller.Hub.Announce(address, false)
}
