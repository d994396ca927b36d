package controller

import (
	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/hub"
)

func trippedFleets(fleets []hub.Fleet) (list []v1alpha1.FleetStatus) {
	for _, f := range fleets[:min(len(fleets), v1alpha1.MaxListed)] {
		status := v1alpha1.FleetStatus{Namespace: f.Namespace, Route: f.Route, State: v1alpha1.StateHalfOpen, OpenedAt: *instant(f.Since.UnixMilli()), Cause: f.Cause}
		if f.State == breaker.Open {
			status.State, status.NextProbe = v1alpha1.StateOpen, instant(f.NextProbe.UnixMilli())
		}
		list = append(list, status)
	}
	return list
}
