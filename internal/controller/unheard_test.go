package controller

import (
	"fmt"
	"testing"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

func openIn(prefix string, pods int, disconnected bool) (list []v1alpha1.BreakerStatus) {
	for i := range pods {
		list = append(list, v1alpha1.BreakerStatus{Pod: fmt.Sprint("shop/", prefix, i), State: v1alpha1.StateOpen, Disconnected: disconnected})
	}
	return list
}

func TestUnheardBreakersShareTheList(t *testing.T) {
	for _, c := range []struct{ heard, unheard, wantUnheard int }{{0, 20, 20}, {5, 20, 15}, {20, 20, 10}, {20, 1, 1}} {
		status := v1alpha1.PolicyStatus{Breakers: openIn("heard", c.heard, false)}
		listUnheard(&status, openIn("unheard", c.unheard, true))
		got := 0
		for _, b := range status.Breakers {
			if b.Disconnected {
				got++
			}
		}
		if got != c.wantUnheard || len(status.Breakers) != v1alpha1.MaxListed {
			t.Errorf("%+v: %d of %d listed breakers are unheard", c, got, len(status.Breakers))
		}
	}
}

func TestANewTripIsNewsEvenBesideAnOldOne(t *testing.T) {
	old := v1alpha1.PolicyStatus{Breakers: openIn("a", 1, true)}
	for pods, want := range []bool{false, true, false} {
		if got := onlyHeardAgain(old, v1alpha1.PolicyStatus{Breakers: openIn("a", pods, false)}); got != want {
			t.Errorf("with %d open pods: %v, want %v", pods, got, want)
		}
	}
}
