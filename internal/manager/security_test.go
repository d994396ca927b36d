package manager_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/internal/inject"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func TestSecurity(t *testing.T) {
	together(t, startReplica(t, time.Second), map[string]func(*testing.T, *replica){
		"a bad token gets nothing":                          badTokens,
		"a deleted pod loses its stream":                    deletedPod,
		"a sidecar reports only as itself, and in scope":    reportsOutOfScope,
		"oversized and flooding reports are refused":        reportLimits,
		"text from policies and reports stays text":         textStaysText,
		"a policy elsewhere changes only its own namespace": foreignPolicy,
		"a slice cannot claim others' addresses":            foreignEndpoints,
		"an ExternalName cannot claim others' calls":        foreignExternalName,
		"an old sidecar says so":                            oldSidecar,
		"a sidecar that does not acknowledge is Pending":    silentSidecar,
	})
}

// openStream speaks to the manager as a faulty sidecar might, and says Hello.
func openStream(t *testing.T, r *replica, token string) wire.Control_SyncClient {
	t.Helper()
	ca, err := cluster.CA(t.Context())
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	conn, err := grpc.NewClient(r.StreamAddress, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, ServerName: wire.ServerName})))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	stream, err := wire.NewControlClient(conn).Sync(metadata.AppendToOutgoingContext(ctx, wire.TokenKey, token))
	must(t, err)
	_ = stream.Send(&wire.SidecarMessage{Kind: &wire.SidecarMessage_Hello{Hello: &wire.Hello{}}}) // Recv tells of a refusal
	return stream
}

func tokenOf(t *testing.T, pod *corev1.Pod, audiences ...string) string {
	t.Helper()
	token, err := cluster.Token(t.Context(), pod, audiences...)
	must(t, err)
	return token
}

// admitted returns a stream of a new pod, on which the first heartbeat has come.
func admitted(t *testing.T, r *replica, pod *corev1.Pod) (stream wire.Control_SyncClient) {
	t.Helper()
	token := tokenOf(t, create(t, pod), inject.TokenAudience)
	eventually(t, "admission", codes.OK, func() codes.Code {
		stream = openStream(t, r, token)
		_, err := stream.Recv()
		return status.Code(err)
	})
	return stream
}

// obey acknowledges all config, and returns the code with which the stream ends.
func obey(stream wire.Control_SyncClient) codes.Code {
	for {
		message, err := stream.Recv()
		if err != nil {
			return status.Code(err)
		}
		if delta := message.GetDelta(); delta != nil && !delta.GetMore() {
			_ = stream.Send(&wire.SidecarMessage{Kind: &wire.SidecarMessage_Ack{Ack: &wire.Ack{}}}) // Recv tells of an end
		}
	}
}

func sendReport(stream wire.Control_SyncClient, reports ...*wire.PolicyReport) error {
	return stream.Send(&wire.SidecarMessage{Kind: &wire.SidecarMessage_Report{Report: &wire.Report{Policies: reports}}})
}

// redate signs a token anew with the test cluster's key, because the API server issues none for under 10 minutes.
func redate(t *testing.T, token string, expiry time.Time) string {
	t.Helper()
	parts := strings.Split(token, ".")
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	must(t, err)
	var claims map[string]json.RawMessage
	must(t, json.Unmarshal(payload, &claims))
	claims["exp"], claims["nbf"] = fmt.Append(nil, expiry.Unix()), fmt.Append(nil, expiry.Add(-2*time.Hour).Unix())
	claims["iat"] = claims["nbf"]
	payload, err = json.Marshal(claims)
	must(t, err)
	encoded, err := os.ReadFile(filepath.Join(cluster.Dir, "sa-signer.key"))
	must(t, err)
	key, err := keyutil.ParsePrivateKeyPEM(encoded)
	must(t, err)
	signed := parts[0] + "." + base64.RawURLEncoding.EncodeToString(payload)
	digest := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, key.(*ecdsa.PrivateKey), digest[:])
	must(t, err)
	signature := append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)
	return signed + "." + base64.RawURLEncoding.EncodeToString(signature)
}

func badTokens(t *testing.T, r *replica) {
	pod := managertest.Pod(newNamespace(t, nil), "orders", nil)
	admitted(t, r, pod)
	good := tokenOf(t, pod, inject.TokenAudience)
	for name, test := range map[string]struct {
		token string
		want  codes.Code
	}{
		"none":               {"", codes.Unauthenticated},
		"nonsense":           {"open sesame", codes.Unauthenticated},
		"a broken signature": {good[:len(good)-8] + "AAAAAAAA", codes.Unauthenticated},
		"the API's audience": {tokenOf(t, pod), codes.Unauthenticated},
		"another audience":   {tokenOf(t, pod, "vault"), codes.Unauthenticated},
		"no pod":             {tokenOf(t, managertest.Pod(pod.Namespace, "", nil), inject.TokenAudience), codes.Unauthenticated},
		"expired":            {redate(t, good, time.Now().Add(-time.Hour)), codes.Unauthenticated},
		"not yet expired":    {redate(t, good, time.Now().Add(time.Hour)), codes.OK},
	} {
		if message, err := openStream(t, r, test.token).Recv(); status.Code(err) != test.want {
			t.Errorf("%s: got %v, %v; want %v", name, message, err, test.want)
		}
	}
	r.awaitMetric(t, `fusebox_manager_refused_streams_total{reason="token"}`, 7)
}

func deletedPod(t *testing.T, r *replica) {
	pod := managertest.Pod(newNamespace(t, nil), "orders", nil)
	stream := admitted(t, r, pod)
	must(t, cluster.Client.Delete(t.Context(), pod))
	equal(t, "the stream's end", codes.NotFound, obey(stream))
}

func reportsOutOfScope(t *testing.T, r *replica) {
	victim, own := newStory(t, r.StreamAddress, ""), newStory(t, r.StreamAddress, "")
	victim.policy.await("Closed 0/0 Accepted Ready")
	report := own.policy.report(open, 20, 20)
	report.Breakers = append(report.Breakers, report.GetBreakers()[0], &wire.BreakerReport{Route: "invented", State: open})
	own.sidecar.Change(victim.policy.report(open, 20, 20), report, report)
	breakers := own.policy.await("Open 1/1 Accepted Ready").Breakers
	equal(t, "breakers", 1, len(breakers))
	equal(t, "the reporting pod", own.namespace+"/orders", breakers[0].Pod)

	// This write comes after the false report, so it would show it.
	victim.sidecar.Change(victim.policy.report(closed, 0, 1))
	victim.policy.await("Closed 0/1 Accepted Ready")
	awaitEvents(t, victim.policy, "Normal Closed")

	report = own.policy.report(open, 20, 20)
	report.Uid = "an earlier policy of that name"
	own.sidecar.Change(report)
	own.policy.await("Closed 0/0 Accepted Ready")
}

func reportLimits(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	large := admitted(t, r, managertest.Pod(s.namespace, "large", s.labels))
	_ = sendReport(large, &wire.PolicyReport{Key: strings.Repeat("x", wire.MaxSidecarMessage)}) // it may be cut short
	equal(t, "an oversized report", codes.ResourceExhausted, obey(large))

	flood := admitted(t, r, managertest.Pod(s.namespace, "flood", s.labels))
	for range 5000 {
		if sendReport(flood) != nil {
			break
		}
	}
	equal(t, "a flood", codes.ResourceExhausted, obey(flood))

	s.sidecar.Change(s.policy.report(open, 20, 20))
	s.policy.await("Open 1/1 Accepted Ready")
}

func textStaysText(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, `override: {state: Open, reason: '100%s "done" <b>'}`)
	s.policy.await("Open 0/0 Accepted Ready")
	awaitEvents(t, s.policy, "Warning Opened")
	equal(t, "the Event", `Forced Open by an override: "100%s \"done\" <b>".`, eventsOf(t, s.policy)[0].Message)

	report := s.policy.report(open, 20, 20)
	report.Breakers[0].Cause = "a\nb\x1b[2J" + strings.Repeat("c", 10_000)
	report.Breakers[0].Since, report.Breakers[0].NextProbe = 1<<62, -1
	report.Ejected = []*wire.EjectedEndpoint{{Address: "not an address"}}
	s.sidecar.Change(report)
	status := s.policy.await("Open 1/1 Accepted Ready")
	equal(t, "cause", "a b [2J"+strings.Repeat("c", 153), status.Breakers[0].Cause)
	equal(t, "ejected", nil, status.Ejected)
}

// neighbours returns a sidecar in each of two namespaces, and the selector of the two.
func neighbours(t *testing.T, r *replica) (inside, outside *sidecar, callers string) {
	t.Helper()
	namespace := newNamespace(t, nil)
	labels, callers := own(namespace)
	inside = connect(t, r.StreamAddress, managertest.Pod(namespace, "inside", labels))
	outside = connect(t, r.StreamAddress, managertest.Pod(newNamespace(t, nil), "outside", labels))
	return inside, outside, callers
}

func foreignPolicy(t *testing.T, r *replica) {
	inside, outside, callers := neighbours(t, r)
	service := newService(t, inside.pod.Namespace, "payments")
	foreign := newPolicy(t, outside.pod.Namespace, "foreign", "targetRef: {name: payments, namespace: "+service.Namespace+"}\noverride: {state: Open}")
	outside.awaitPolicy(service, foreign.key())
	home := newPolicy(t, service.Namespace, "home", payments+callers)
	inside.awaitPolicy(service, home.key())
	home.await("Closed 0/0 Accepted Ready")
	outside.awaitPolicy(service, foreign.key())
	for _, update := range inside.Updates() {
		if strings.Contains(update.String(), foreign.key()) {
			t.Errorf("another namespace's policy was sent: %v", update)
		}
	}
}

func foreignEndpoints(t *testing.T, r *replica) {
	inside, outside, callers := neighbours(t, r)
	service := newService(t, inside.pod.Namespace, "payments")
	onHost := managertest.Pod(service.Namespace, "on-host", nil)
	onHost.Spec.HostNetwork = true
	run(t, create(t, onHost), "192.0.2.2")
	run(t, outside.pod, "192.0.2.3")
	run(t, create(t, managertest.Pod(service.Namespace, "elsewhere", nil)), "192.0.2.9")
	newSlice(t, service, map[string]string{"192.0.2.1": "inside", "192.0.2.2": "on-host", "192.0.2.3": "outside", "192.0.2.4": "elsewhere"})
	newPolicy(t, service.Namespace, "payments", payments+callers)
	inside.awaitEndpoints(service, "192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4")
	outside.awaitPolicy(service, service.Namespace+"/payments")
	outside.awaitEndpoints(service)

	run(t, inside.pod, "192.0.2.1")
	outside.awaitEndpoints(service, "192.0.2.1")
	inside.pod.Status.Phase = corev1.PodSucceeded
	must(t, cluster.Client.Status().Update(t.Context(), inside.pod))
	outside.awaitEndpoints(service)
}

func foreignExternalName(t *testing.T, r *replica) {
	inside, outside, callers := neighbours(t, r)
	service := create(t, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: inside.pod.Namespace, Name: "payments"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "api.example.com"},
	})
	p := newPolicy(t, service.Namespace, "payments", payments+callers)
	for s, claims := range map[*sidecar]bool{inside: true, outside: false} {
		s.awaitPolicy(service, p.key())
		equal(t, s.pod.Name+" claims the host", claims, s.Services()[p.key()].GetClaimsExternalName())
	}
}

// nextDelta returns the digests of the policies in the next whole delta.
func nextDelta(t *testing.T, stream wire.Control_SyncClient) (digests []uint64) {
	t.Helper()
	for {
		message, err := stream.Recv()
		must(t, err)
		for _, entry := range message.GetDelta().GetAdded() {
			if entry.GetPolicy() != nil {
				digests = append(digests, entry.GetDigest())
			}
		}
		if message.GetDelta() != nil && !message.GetDelta().GetMore() {
			return digests
		}
	}
}

func acknowledge(t *testing.T, stream wire.Control_SyncClient, tooNew ...uint64) {
	t.Helper()
	must(t, stream.Send(&wire.SidecarMessage{Kind: &wire.SidecarMessage_Ack{Ack: &wire.Ack{TooNew: tooNew}}}))
}

func oldSidecar(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	old := admitted(t, r, managertest.Pod(s.namespace, "old", s.labels))
	acknowledge(t, old, nextDelta(t, old)...)
	s.policy.await("Closed 0/0 Accepted SidecarTooOld")
	must(t, old.CloseSend())
	s.policy.await("Closed 0/0 Accepted Ready")
}

func silentSidecar(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	slow := admitted(t, r, managertest.Pod(s.namespace, "slow", s.labels))
	s.policy.edit("spec: {recovery: {probes: 4}}")
	s.policy.await("Closed 0/0 Accepted Ready") // its first config does not count

	nextDelta(t, slow)
	acknowledge(t, slow)
	s.policy.edit("spec: {recovery: {probes: 5}}")
	s.policy.await("Closed 0/0 Accepted Pending")
	equal(t, "the other sidecar's probes", 5, s.sidecar.Policies()[s.policy.key()].GetRules().GetBreaker().GetProbes())
	go obey(slow)
	s.policy.await("Closed 0/0 Accepted Ready")
}

func TestTheManagerLacksPermissionsThatItDoesNotNeed(t *testing.T) {
	asManager, err := client.New(cluster.ManagerConfig, client.Options{})
	must(t, err)
	for attributes, want := range map[authorizationv1.ResourceAttributes]bool{
		{Verb: "watch", Resource: "secrets", Namespace: "fusebox-system", Name: "fusebox-ca"}:                                true,
		{Verb: "list", Resource: "secrets", Namespace: "fusebox-system"}:                                                     false,
		{Verb: "get", Resource: "secrets", Namespace: "default", Name: "fusebox-ca"}:                                         false,
		{Verb: "create", Resource: "secrets", Namespace: "default"}:                                                          false,
		{Verb: "patch", Resource: "pods", Namespace: "default"}:                                                              false,
		{Verb: "patch", Group: "fusebox.dev", Resource: "circuitbreakerpolicies", Namespace: "default"}:                      false,
		{Verb: "patch", Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations", Name: "other"}:     false,
		{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: "kube-system", Name: "kube-scheduler"}: false,
	} {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &attributes}}
		must(t, asManager.Create(t.Context(), review))
		equal(t, attributes.String(), want, review.Status.Allowed)
	}
}
