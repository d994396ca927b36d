package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/test/local"
)

const (
	kib = 1 << 10
	// heap is the index of that gauge.
	heap = 0
)

// gauges are what must stay flat: each may end no more than its slack above where it stood early in the run.
var gauges = [...]struct {
	name, metric string
	unit, slack  float64
}{
	{"HEAP KiB", "go_memstats_heap_alloc_bytes", kib, 256},
	{"RESIDENT KiB", "process_resident_memory_bytes", kib, 2048},
	{"GOROUTINES", "go_goroutines", 1, 2}, // a scrape has a varying number
	{"DESCRIPTORS", "process_open_fds", 1, 1},
}

// sample has a value for each gauge.
type sample [len(gauges)]float64

func heading() (text string) {
	for _, gauge := range gauges {
		text += fmt.Sprintf(" %13s", gauge.name)
	}
	return text
}

func (s sample) String() (text string) {
	for _, value := range s {
		text += fmt.Sprintf(" %13.0f", value)
	}
	return text
}

// takeSample scrapes until the garbage of scraping has caused three collections, which also empty the pools.
// It takes each gauge's median, but the heap's least value, which is what is live.
func takeSample(ctx context.Context, stack *local.Stack) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var scrapes []sample
	live, first := math.Inf(1), math.Inf(1)
	for {
		metrics, err := stack.Metrics(ctx)
		if err != nil {
			return sample{}, err
		}
		var now sample
		for i, gauge := range gauges {
			now[i] = metrics.Sum(gauge.metric) / gauge.unit
		}
		collections := metrics.Sum("go_gc_duration_seconds")
		scrapes, live, first = append(scrapes, now), min(live, now[heap]), min(first, collections)
		if collections >= first+3 {
			now = median(scrapes)
			now[heap] = live
			return now, nil
		}
	}
}

// judge compares the second quarter of the run, which follows the warm-up, with the last.
func judge(out io.Writer, samples []sample) (err error) {
	quarter := len(samples) / 4
	early, late := median(samples[quarter:2*quarter]), median(samples[len(samples)-quarter:])
	fmt.Fprintf(out, "\n%18s%s\n%18s%s\n%18s%s\n", "MEDIANS", heading(), "second quarter", early, "last quarter", late)
	for i, gauge := range gauges {
		if late[i] > early[i]+gauge.slack {
			err = errors.Join(err, fmt.Errorf("%s grew from %.0f to %.0f", gauge.name, early[i], late[i]))
		}
	}
	return err
}

func median(samples []sample) (middle sample) {
	for i := range middle {
		var values []float64
		for _, s := range samples {
			values = append(values, s[i])
		}
		slices.Sort(values)
		middle[i] = values[len(values)/2]
	}
	return middle
}
