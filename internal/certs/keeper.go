package certs

import (
	"bytes"
	"context"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// RBAC cannot limit create to one name.
// +kubebuilder:rbac:groups="",namespace=fusebox-system,resources=secrets,verbs=create
// +kubebuilder:rbac:groups="",namespace=fusebox-system,resources=secrets,resourceNames=fusebox-ca,verbs=list;watch;update
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations,resourceNames=fusebox,verbs=list;watch;patch

// The names of the objects that a Keeper looks after.
const (
	SecretName  = "fusebox-ca"
	WebhookName = "fusebox"
)

// Keeper keeps one CA in the Authority, the Secret and the webhook configuration. Every replica runs one.
type Keeper struct {
	Client    client.Client
	Namespace string
	Authority *Authority
}

// SetupWithManager runs the Keeper at start, and whenever one of its objects changes.
func (k *Keeper) SetupWithManager(mgr ctrl.Manager) error {
	request := ctrl.Request{NamespacedName: types.NamespacedName{Namespace: k.Namespace, Name: SecretName}}
	enqueue := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request { return []ctrl.Request{request} })
	return ctrl.NewControllerManagedBy(mgr).Named("certificates").
		Watches(&corev1.Secret{}, enqueue).
		Watches(&admissionv1.MutatingWebhookConfiguration{}, enqueue).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
			queue.Add(request)
			return nil
		})).
		Complete(k)
}

// Reconcile loads or stores the CA, and then has the API server trust it.
func (k *Keeper) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	err := k.syncSecret(ctx, request.NamespacedName)
	if err == nil {
		err = k.syncWebhook(ctx)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil // another replica was quicker
	}
	return ctrl.Result{}, err
}

// syncSecret fills a missing or empty Secret: with the CA in use if there is one, so that no sidecar is stranded.
func (k *Keeper) syncSecret(ctx context.Context, key types.NamespacedName) error {
	var secret corev1.Secret
	if err := k.Client.Get(ctx, key, &secret); client.IgnoreNotFound(err) != nil {
		return err
	}
	if len(secret.Data) == 0 {
		secret.Namespace, secret.Name = key.Namespace, key.Name
		if err := k.fill(ctx, &secret); err != nil {
			return fmt.Errorf("storing the CA in Secret %s: %w", key, err)
		}
	}
	if err := k.Authority.Use(KeyPair{Certificate: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}); err != nil {
		return fmt.Errorf("tls.crt and tls.key of Secret %s are not a usable CA; mend or delete it: %w", key, err)
	}
	return nil
}

func (k *Keeper) fill(ctx context.Context, secret *corev1.Secret) (err error) {
	pair := k.Authority.keyPair()
	if pair.Certificate == nil {
		if pair, err = NewKeyPair(k.Authority.now()); err != nil {
			return err
		}
	}
	secret.Data = map[string][]byte{corev1.TLSCertKey: bytes.Clone(pair.Certificate), corev1.TLSPrivateKeyKey: bytes.Clone(pair.Key)}
	if secret.ResourceVersion != "" {
		return k.Client.Update(ctx, secret)
	}
	secret.Type = corev1.SecretTypeTLS
	return k.Client.Create(ctx, secret)
}

func (k *Keeper) syncWebhook(ctx context.Context) error {
	var current admissionv1.MutatingWebhookConfiguration
	if err := k.Client.Get(ctx, types.NamespacedName{Name: WebhookName}, &current); err != nil {
		return client.IgnoreNotFound(err)
	}
	wanted := current.DeepCopy()
	for i := range wanted.Webhooks {
		wanted.Webhooks[i].ClientConfig.CABundle = k.Authority.CA()
	}
	if equality.Semantic.DeepEqual(current.Webhooks, wanted.Webhooks) {
		return nil
	}
	return k.Client.Patch(ctx, wanted, client.StrategicMergeFrom(&current, client.MergeFromWithOptimisticLock{}))
}
