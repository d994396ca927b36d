//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestVerdictsCompareMediansWithTheBestPeer(t *testing.T) {
	samples := map[string][]float64{fusebox: {9, 30, 8}, haproxy: {12, 12, 12}, nginx: {10, 10, 10}}
	for _, c := range []struct {
		names      []string
		target     target
		ratio, met string
	}{
		{[]string{fusebox, haproxy, nginx}, atMost(0.87, haproxy, nginx), "0.90 (0.80–3.00)", "**no**"},
		{[]string{fusebox, haproxy, nginx}, atMost(0.87, haproxy), "0.75 (0.67–2.50)", "yes"},
		{[]string{fusebox, haproxy}, atMost(0.87, haproxy, nginx), "0.75 (0.67–2.50)", ""},
		{[]string{fusebox}, atMost(1.1, fusebox), "", ""},
		{[]string{haproxy, nginx}, atMost(1, nginx), "", ""},
		{[]string{fusebox}, target{limit: 9}, "", "yes"},
		{[]string{fusebox}, target{limit: 8.9}, "", "**no**"},
	} {
		ratio, _, met := (&line{names: c.names, samples: samples}).judge(c.target)
		if ratio != c.ratio || met != c.met {
			t.Errorf("%v against %v: got %q and %q, want %q and %q", c.names, c.target, ratio, met, c.ratio, c.met)
		}
	}
}

func TestWrongAnswersGiveNoFigure(t *testing.T) {
	const h2Report = "requests: 9 total, 9 started, 9 done, %d succeeded, %d failed, 0 errored\ntraffic: 1KB (1000) total, 90B (90) headers, 1B (%d) data"
	grpc := h2load{grpc: true}
	for name, c := range map[string]struct {
		judge  func(string) (float64, error)
		report string
		want   float64
	}{
		"all well":             {small.judge, "totals: 10 2000 0 0", 10},
		"an error status":      {small.judge, "totals: 10 2000 1 0", 0},
		"a broken connection":  {small.judge, "totals: 10 2000 0 1", 0},
		"missing bodies":       {small.judge, "totals: 10 500 0 0", 0},
		"no totals":            {small.judge, "unable to connect", 0},
		"all rejected":         {http1{rejected: true}.judge, "totals: 10 2000 10 0", 10},
		"one not rejected":     {http1{rejected: true}.judge, "totals: 10 2000 9 0", 0},
		"all messages":         {grpc.judge, fmt.Sprintf(h2Report, 9, 0, 9*len(grpcFrame)), 9},
		"a trailers-only call": {grpc.judge, fmt.Sprintf(h2Report, 9, 0, 8*len(grpcFrame)), 0},
		"a reset stream":       {grpc.judge, fmt.Sprintf(h2Report, 8, 1, 9*len(grpcFrame)), 0},
	} {
		if got, err := c.judge(c.report); got != c.want || (err == nil) != (c.want > 0) {
			t.Errorf("%s: got %v and error %v, want %v", name, got, err, c.want)
		}
	}
}

func TestReplaceTableKeepsTheRestOfThePage(t *testing.T) {
	const frame = "above\n<!-- make bench: begin -->\n%s<!-- make bench: end -->\nbelow\n"
	const unmarked = "<!-- make bench: begin -->\nno end\n"
	page := filepath.Join(t.TempDir(), "page.md")
	for before, want := range map[string]string{fmt.Sprintf(frame, "old\n"): fmt.Sprintf(frame, "new\n"), unmarked: unmarked} {
		if err := os.WriteFile(page, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		err := replaceTable(page, "new\n")
		if got, _ := os.ReadFile(page); string(got) != want || (err != nil) != (before == unmarked) {
			t.Errorf("got %q and error %v, want %q", got, err, want)
		}
	}
}
