//go:build linux

// Command bench measures the sidecar beside HAProxy, nginx and Traefik, and prints a Markdown table.
//
// It builds what it needs and then runs itself again in a network namespace of its own, on the core that the load
// and the backends share. Each row starts its proxies afresh on another core, and gives them turns at the same load.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	rows     []row
	proxies  []string // empty: all
	rounds   int
	duration time.Duration
	hold     bool
	sidecar  string
	baseline string
	write    string
}

func main() {
	log.SetFlags(0)
	if err := run(parseFlags()); err != nil {
		log.Fatal("bench: ", err)
	}
}

func parseFlags() options {
	o := options{rows: allRows()}
	flag.Func("rows", "`names` of rows, with commas between and * for any text (default all):"+describe(o.rows), func(list string) (err error) {
		o.rows, err = selectRows(list)
		return err
	})
	flag.Func("proxies", "`names` of the proxies to run, such as fusebox,haproxy (default all of each row)", func(list string) error {
		o.proxies = strings.Split(list, ",")
		for _, name := range o.proxies {
			if starters[name] == nil {
				return fmt.Errorf("there is no proxy %q", name)
			}
		}
		return nil
	})
	flag.IntVar(&o.rounds, "rounds", 5, "turns that each proxy gets in a row")
	flag.DurationVar(&o.duration, "duration", 800*time.Millisecond, "length of a turn")
	flag.BoolVar(&o.hold, "hold", false, "keep the first row's load on its first proxy until interrupted, and print the pid for a profiler")
	flag.StringVar(&o.sidecar, "sidecar", "", "`path` of the sidecar to measure (default: build it from this tree)")
	flag.StringVar(&o.baseline, "baseline", "", "`path` of another build of the sidecar, to run as one more proxy")
	flag.StringVar(&o.write, "write", "", "`path` of a Markdown page whose table the results replace")
	flag.Parse()
	return o
}

func describe(rows []row) string {
	var text strings.Builder
	for _, r := range rows {
		fmt.Fprintf(&text, "\n  %-14s %s", r.name, r.title)
	}
	return text.String()
}

func selectRows(list string) (rows []row, err error) {
	for pattern := range strings.SplitSeq(list, ",") {
		found := slices.DeleteFunc(allRows(), func(r row) bool {
			matches, _ := path.Match(pattern, r.name) // a bad pattern matches nothing
			return !matches
		})
		if len(found) == 0 {
			return nil, fmt.Errorf("no row is named %q", pattern)
		}
		rows = append(rows, found...)
	}
	return rows, nil
}

func run(o options) error {
	if o.rounds < 1 || o.duration < 100*time.Millisecond {
		return errors.New("-rounds must be at least 1, and -duration at least 100ms")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if os.Getenv(dirVariable) == "" {
		return isolate(ctx, o)
	}
	l, err := openLab(ctx, o)
	if err != nil {
		return err
	}
	if o.hold {
		return o.rows[0].hold(ctx, l)
	}

	fmt.Print(tableHead)
	table, failed := tableHead, 0
	for _, r := range o.rows {
		lines, err := r.run(ctx, l)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			log.Printf("bench: row %s failed: %v", r.name, err)
			failed++
			continue
		}
		for _, line := range lines {
			text := line.markdown(r.name)
			fmt.Print(text)
			table += text
		}
	}
	setting := "\n" + l.setting(ctx)
	fmt.Print(setting)
	if failed > 0 {
		return fmt.Errorf("%d of %d rows failed", failed, len(o.rows))
	}
	if o.write != "" {
		return replaceTable(o.write, table+setting)
	}
	return nil
}
