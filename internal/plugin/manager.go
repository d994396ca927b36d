package plugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

const (
	metricsPort = "8080"
	// scrapeTimeout is short because a firewall between the API server and the pods drops packets in silence.
	scrapeTimeout = 3 * time.Second
	// leaseSlack is how old the leader's lease may be. It allows for the user's clock being somewhat off.
	leaseSlack = time.Minute
)

var errNoLeader = errors.New("no manager is leading, so status is not being updated")

// leader returns the name of the manager pod that gathers reports.
func (c *cluster) leader(ctx context.Context) (string, error) {
	var lease coordinationv1.Lease
	err := c.Get(ctx, client.ObjectKey{Namespace: c.managerNamespace, Name: v1alpha1.ManagerDeployment}, &lease)
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("%w (looked in namespace %s)", errNoLeader, c.managerNamespace)
	}
	if err != nil {
		return "", err
	}
	pod, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	if pod == "" || lease.Spec.RenewTime == nil || c.now().Sub(lease.Spec.RenewTime.Time) > leaseSlack {
		return "", errNoLeader
	}
	return pod, nil
}

// families are metrics by name.
type families map[string]*dto.MetricFamily

// scrape reads the leader's metrics through the API server.
func (c *cluster) scrape(ctx context.Context) (families, error) {
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	pod, err := c.leader(ctx)
	var body []byte
	if err == nil {
		body, err = c.core.Pods(c.managerNamespace).ProxyGet("http", pod, metricsPort, "metrics", nil).DoRaw(ctx)
	}
	switch {
	case errors.Is(err, errNoLeader):
		return nil, err
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("you may not get leases and pods/proxy in namespace %s", c.managerNamespace)
	case err != nil:
		return nil, fmt.Errorf("the manager's metrics cannot be read: %w", err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(body))
}

func label(metric *dto.Metric, name string) string {
	for _, pair := range metric.GetLabel() {
		if pair.GetName() == name {
			return pair.GetValue()
		}
	}
	return ""
}
