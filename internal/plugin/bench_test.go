package plugin

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
)

// BenchmarkCommands times the built plugin, in turns with a `kubectl get` of the objects that it reads.
// Each policy has a Service, and every tenth a pod.
func BenchmarkCommands(b *testing.B) {
	plugin, shop := program(b), newTenant(b)
	shop.caller("orders", shop.backend())
	made := 0
	for _, policies := range []int{10, 1000} {
		for ; made < policies; made++ {
			name := fmt.Sprint("service-", made)
			shop.create(name, &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Ports: []corev1.ServicePort{{Port: 80}}}})
			shop.policy(name, "{targetRef: {name: "+name+"}}")
			if made%10 == 0 {
				shop.create(name, managertest.Pod(shop.name, name, nil))
			}
		}
		shop.await("check", 0, fmt.Sprintf("%d of %[1]d", policies))
		for _, c := range []struct{ ours, theirs string }{
			{"status service-0", "get circuitbreakers -A"},
			{"check", "get circuitbreakers,pods"},
			{"top --interval=100ms", "get circuitbreakers"},
		} {
			b.Run(fmt.Sprintf("%s/policies=%d", strings.Fields(c.ours)[0], policies), func(b *testing.B) {
				flags := " -n " + shop.name + " --kubeconfig=" + kubeconfig + " --cache-dir=" + kubeconfig + ".cache"
				var ours, theirs []float64
				for b.Loop() {
					ours = append(ours, milliseconds(b, plugin, c.ours+flags))
					theirs = append(theirs, milliseconds(b, shared.Kubectl, c.theirs+flags))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(median(ours), "plugin-ms")
				b.ReportMetric(median(theirs), "kubectl-ms")
				b.ReportMetric(median(ours)/median(theirs), "ratio")
			})
		}
	}
}

// BenchmarkFrame times what the live top does between a key and the screen.
func BenchmarkFrame(b *testing.B) {
	for _, policies := range []int{10, 1000} {
		b.Run(fmt.Sprint("policies=", policies), func(b *testing.B) {
			board := busyBoard(policies)
			for b.Loop() {
				frame(&view{}, board, 200, 50)
			}
		})
	}
}

func milliseconds(b *testing.B, program, args string) float64 {
	start := time.Now()
	if out, err := exec.CommandContext(b.Context(), program, strings.Fields(args)...).CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	return time.Since(start).Seconds() * 1000
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
