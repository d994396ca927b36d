package main

import (
	"io"
	"strings"
	"testing"
)

func TestJudgeFailsOnAnyGaugeThatGrows(t *testing.T) {
	for i, gauge := range gauges {
		samples := make([]sample, 100)
		samples[90][i] = 100 * gauge.slack
		if err := judge(io.Discard, samples); err != nil {
			t.Errorf("one spike: %v", err)
		}
		for round := range samples {
			samples[round][i] = float64(round) * gauge.slack / 25
		}
		if err := judge(io.Discard, samples); err == nil || !strings.Contains(err.Error(), gauge.name) {
			t.Errorf("steady growth of %s: got %v", gauge.name, err)
		}
	}
}
