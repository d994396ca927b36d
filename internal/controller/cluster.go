package controller

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/internal/hub"
	"github.com/fusebox-dev/fusebox/internal/inject"
)

const (
	// maxReviews is the most that a crowd of sidecars, or of impostors, can make the API server do at once.
	maxReviews    = 64
	reviewTimeout = 10 * time.Second
)

// cluster implements hub.Cluster.
type cluster struct {
	client  client.Client
	reviews *semaphore.Weighted
}

func newCluster(c client.Client) *cluster {
	return &cluster{client: c, reviews: semaphore.NewWeighted(maxReviews)}
}

func (c *cluster) Authenticate(ctx context.Context, token string) (hub.Identity, error) {
	if err := c.reviews.Acquire(ctx, 1); err != nil {
		return hub.Identity{}, status.Error(codes.Canceled, err.Error())
	}
	defer c.reviews.Release(1)
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{inject.TokenAudience}}}
	if err := c.client.Create(ctx, review); err != nil {
		return hub.Identity{}, status.Errorf(codes.Unavailable, "cannot review the token: %v", err)
	}
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, inject.TokenAudience) {
		return hub.Identity{}, status.Errorf(codes.Unauthenticated, "the token is not valid for the audience %s", inject.TokenAudience)
	}
	user := review.Status.User
	account, isAccount := strings.CutPrefix(user.Username, "system:serviceaccount:")
	name, uid := user.Extra["authentication.kubernetes.io/pod-name"], user.Extra["authentication.kubernetes.io/pod-uid"]
	if !isAccount || len(name) != 1 || len(uid) != 1 {
		return hub.Identity{}, status.Error(codes.Unauthenticated, "the token is not bound to a pod")
	}
	namespace, _, _ := strings.Cut(account, ":")
	return hub.Identity{Namespace: namespace, Name: name[0], UID: uid[0]}, nil
}

func (c *cluster) Labels(ctx context.Context, id hub.Identity) (map[string]string, bool) {
	pod, _ := find[corev1.Pod](ctx, c.client, podKey(id)) // a synced cache does not fail
	if pod == nil || string(pod.UID) != id.UID {
		return nil, false
	}
	return pod.Labels, true
}

func podKey(id hub.Identity) objectKey {
	return objectKey{Namespace: id.Namespace, Name: id.Name}
}
