package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/test/app"
	"github.com/fusebox-dev/fusebox/test/local"
)

const kib = 1 << 10

// gauges are what must stay flat: each may end no more than its slack above where it stood early in the run.
var gauges = [...]struct {
	name, metric string
	unit, slack  float64
}{
	{"HEAP KiB", "go_memstats_heap_alloc_bytes", kib, 256},
	{"RESIDENT KiB", "process_resident_memory_bytes", kib, 2048},
	{"GOROUTINES", "go_goroutines", 1, 1},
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

// takeSample scrapes until the garbage of scraping has caused three collections, which also empty the pools,
// and keeps each gauge's least value. For the heap that is what is live.
func takeSample(ctx context.Context, stack *local.Stack) (least sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for i := range least {
		least[i] = math.Inf(1)
	}
	first := math.Inf(1)
	for {
		metrics, err := stack.Metrics(ctx)
		if err != nil {
			return least, err
		}
		for i, gauge := range gauges {
			least[i] = min(least[i], metrics.Sum(gauge.metric)/gauge.unit)
		}
		collections := metrics.Sum("go_gc_duration_seconds")
		if first = min(first, collections); collections >= first+3 {
			return least, nil
		}
		if err := app.Sleep(ctx, 5*time.Millisecond); err != nil {
			return least, err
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
