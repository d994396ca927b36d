//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"maps"
	"net"
	"strconv"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/test/app"
)

func TestJobIsProtectedFromItsFirstCallAndCompletes(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	s.protect(t, tripsOnFive+noEjection+staysOpen)
	s.set(t, s.broken())
	load := s.load()
	load.Calls = 10
	text, err := json.Marshal(load)
	must(t, err)
	p := newPod(f.namespace, "job")
	p.Spec.RestartPolicy, p.Spec.Containers[0].Args = corev1.RestartPolicyNever, []string{"-job", string(text)}
	must(t, kube.Create(t.Context(), &batchv1.Job{ObjectMeta: p.ObjectMeta, Spec: batchv1.JobSpec{Template: templateOf(p), BackoffLimit: new(int32(0))}}))

	mustRun(t, "kubectl", "-n", f.namespace, "wait", "job/job", "--for=condition=Complete", "--timeout="+patience.String())
	var tally app.Tally
	must(t, json.Unmarshal([]byte(mustRun(t, "kubectl", "-n", f.namespace, "logs", "job/job", "-c", "app")), &tally))
	if want := (app.Outcomes{"500": 5, "503 open": 5}); !maps.Equal(tally.Outcomes, want) {
		t.Errorf("the Job saw %v, want %v", tally.Outcomes, want)
	}
}

func TestRestrictedNamespaceWorksInProxyMode(t *testing.T) {
	f := shared(t)
	labels := optedIn()
	labels["pod-security.kubernetes.io/enforce"] = "restricted"
	caller := createPod(t, ownNamespace(t, labels), "caller").await(t)
	if n := len(caller.Spec.InitContainers); n != 1 {
		t.Fatalf("the pod has %d init containers, want the sidecar alone", n)
	}
	for _, protocol := range []app.Protocol{app.HTTP, app.GRPC} {
		s := f.service(t, protocol)
		s.protect(t, tripsOnFive+noEjection+recoversSoon)
		byName := s.at(s.Name+"."+s.Namespace, servicePort)
		caller.expect(t, byName, app.Outcomes{app.OK: 10})
		s.trip(t, caller, byName)
		s.mend(t, caller, byName)
	}
}

func TestInjectionFitsQuotaAndKeepsQoS(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	s.protect(t, "override: {state: Open}")
	amounts := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
	sized := func(requests, limits corev1.ResourceList) podOption {
		return func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: requests, Limits: limits}
		}
	}

	free, bounded := ownNamespace(t, optedIn()), ownNamespace(t, optedIn())
	named := metav1.ObjectMeta{Namespace: bounded, Name: "bounds"}
	quota := &corev1.ResourceQuota{ObjectMeta: named, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{
		corev1.ResourceRequestsCPU: resource.MustParse("1"), corev1.ResourceRequestsMemory: resource.MustParse("1Gi"),
		corev1.ResourceLimitsCPU: resource.MustParse("1"), corev1.ResourceLimitsMemory: resource.MustParse("1Gi"),
	}}}
	must(t, kube.Create(t.Context(), quota))
	must(t, kube.Create(t.Context(), &corev1.LimitRange{ObjectMeta: named, Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{
		{Type: corev1.LimitTypeContainer, Min: amounts("50m", "48Mi"), MaxLimitRequestRatio: amounts("2", "2")},
	}}}))
	eventually(t, func() error {
		err := kube.Get(t.Context(), client.ObjectKeyFromObject(quota), quota)
		return errors.Join(err, unless(len(quota.Status.Used) > 0, "the quota is not in force"))
	})

	for class, p := range map[corev1.PodQOSClass]pod{
		corev1.PodQOSBestEffort: createPod(t, free, "best-effort"),
		corev1.PodQOSBurstable:  createPod(t, bounded, "burstable", sized(amounts("50m", "64Mi"), amounts("100m", "128Mi"))),
		corev1.PodQOSGuaranteed: createPod(t, bounded, "guaranteed", sized(amounts("100m", "128Mi"), amounts("100m", "128Mi"))),
	} {
		p.await(t).expect(t, s.load(), app.Outcomes{"503 open": 3})
		if p.Status.QOSClass != class {
			t.Errorf("pod %s is %s", p.Name, p.Status.QOSClass)
		}
	}
}

func TestAppKeepsCallingAfterSIGTERM(t *testing.T) {
	f := shared(t)
	caller := createPod(t, f.namespace, "lingering", draining(time.Minute), func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(90)) })
	services := f.protectedServices(t)
	calls := caller.await(t).startSteady(t, services...)
	must(t, kube.Delete(t.Context(), caller.Pod))
	eventually(t, func() error {
		since := ask(t, caller, app.SinceSIGTERM, app.None{})
		return unless(since >= 20*time.Second, "SIGTERM came %s ago", since)
	})
	calls.expectNoLoss(t)
	must(t, kube.Delete(t.Context(), caller.Pod, client.GracePeriodSeconds(1)))
}

func TestNoOtherPodCanUseTheProxy(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	through := func(host string, port int) app.Load {
		load := s.load()
		load.Proxy = net.JoinHostPort(host, strconv.Itoa(port))
		return load
	}
	for _, ip := range f.caller.Status.PodIPs {
		f.outsider.expect(t, through(ip.IP, proxyPort), app.Outcomes{app.Broken: 1})
		f.outsider.expect(t, through(ip.IP, adminPort), app.Outcomes{"404": 1})
	}
	s.expectHits(t, 0)
	// The same request works for the pod itself.
	f.caller.expect(t, through("127.0.0.1", proxyPort), app.Outcomes{app.OK: 1})
}
