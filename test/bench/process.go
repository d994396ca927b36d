//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// patience bounds each wait for something that should take a moment.
const patience = 30 * time.Second

// command returns a child that cannot outlive this process.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func output(ctx context.Context, name string, args ...string) (string, error) {
	out, err := command(ctx, name, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", name, err, out)
	}
	return string(out), nil
}

// process is a server that runs on one core.
type process struct{ cmd *exec.Cmd }

// startProcess returns once address accepts connections.
func startProcess(ctx context.Context, core, address string, argv ...string) (*process, error) {
	p := &process{command(ctx, "taskset", append([]string{"-c", core}, argv...)...)}
	p.cmd.Stderr = &complaints{}
	p.cmd.Stdout = p.cmd.Stderr
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	err := eventually(ctx, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		p.stop()
		return nil, fmt.Errorf("waiting for a server: %w", err)
	}
	return p, nil
}

// complaints shows what a server prints, but for the sidecar's routine lines.
type complaints struct{}

var routine = regexp.MustCompile(`(?m)^\S+ \S+ INFO .*\n`)

func (*complaints) Write(text []byte) (int, error) {
	_, err := os.Stderr.Write(routine.ReplaceAll(text, nil))
	return len(text), err
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) stop() {
	_ = p.cmd.Process.Kill() // it may have exited
	_ = p.cmd.Wait()         // it reports the kill
}

// cpu reads the process's CPU clock: user and kernel time of all its threads, to the nanosecond.
func (p *process) cpu() (time.Duration, error) {
	var t unix.Timespec
	err := unix.ClockGettime(int32(^p.pid()<<3|2), &t) // the ID that clock_getcpuclockid(3) makes
	return time.Duration(t.Nano()), err
}

// residentKiB counts the pages of the program's own file too.
func (p *process) residentKiB() (float64, error) {
	summary, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", p.pid()))
	if err != nil {
		return 0, err
	}
	found, err := numbers(`Rss:\s+(\d+) kB`, string(summary))
	if err != nil {
		return 0, err
	}
	return found[0], nil
}

// numbers returns the groups of pattern's first match in text.
func numbers(pattern, text string) ([]float64, error) {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		return nil, fmt.Errorf("nothing matches %s in:\n%s", pattern, text)
	}
	values := make([]float64, len(match)-1)
	for i, group := range match[1:] {
		var err error
		if values[i], err = strconv.ParseFloat(group, 64); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// eventually returns try's last error if patience runs out.
func eventually(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if err := try(); err == nil || sleep(ctx, 10*time.Millisecond) != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
