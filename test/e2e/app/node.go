//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fusebox-dev/fusebox/test/app"
)

// containerIDLength is that of a whole ID. Part of one could match another container.
const containerIDLength = 64

// handleNode returns the pauses in progress. They end with ctx, so that no API server is left stopped.
func handleNode(ctx context.Context, mux *http.ServeMux) *sync.WaitGroup {
	var pauses sync.WaitGroup
	app.Kill.Handle(mux, func(_ context.Context, container string) (app.None, error) {
		pid, err := processOf(container)
		if err != nil {
			return app.None{}, err
		}
		return app.None{}, unix.Kill(pid, unix.SIGKILL)
	})
	app.LimitFiles.Handle(mux, func(_ context.Context, limit app.FileLimit) (app.None, error) {
		pid, err := processOf(limit.Container)
		if err != nil {
			return app.None{}, err
		}
		result := make(chan error)
		go func() { result <- limitFiles(pid, limit.Files) }()
		return app.None{}, <-result
	})
	app.PauseAPIServer.Handle(mux, func(_ context.Context, pause app.Pause) (app.None, error) {
		pid, err := soleProcess("cmdline", func(text string) bool {
			args := strings.Split(text, "\x00")
			return filepath.Base(args[0]) == "kube-apiserver" && slices.Contains(args, "--advertise-address="+pause.Address)
		})
		if err == nil {
			pauses.Go(func() { suspend(ctx, pid, pause.For) })
		}
		return app.None{}, err
	})
	return &pauses
}

func suspend(ctx context.Context, pid int, d time.Duration) {
	time.Sleep(time.Second) // the answer to this command goes through that process
	log.Println("stopping", pid, unix.Kill(pid, unix.SIGSTOP))
	_ = app.Sleep(ctx, d)
	log.Println("continuing", pid, unix.Kill(pid, unix.SIGCONT))
}

func processOf(container string) (int, error) {
	if len(container) != containerIDLength {
		return 0, fmt.Errorf("%q is not a container's ID", container)
	}
	return soleProcess("cgroup", func(text string) bool { return strings.Contains(text, container) })
}

// soleProcess returns the process whose file in /proc matches, and refuses to choose among several.
func soleProcess(file string, matches func(text string) bool) (int, error) {
	paths, _ := filepath.Glob("/proc/[0-9]*/" + file)
	paths = slices.DeleteFunc(paths, func(path string) bool {
		text, err := os.ReadFile(path)
		return err != nil || !matches(string(text))
	})
	if len(paths) != 1 {
		return 0, fmt.Errorf("want one process with such a %s, found %v", file, paths)
	}
	return strconv.Atoi(filepath.Base(filepath.Dir(paths[0])))
}

// limitFiles lowers a process's soft limit as that process's own user may, so the pod needs no SYS_RESOURCE.
// It gives its thread that user for good: call it in a goroutine of its own, with which the thread ends.
func limitFiles(pid int, files uint64) error {
	var owner unix.Stat_t
	if err := unix.Stat(fmt.Sprint("/proc/", pid), &owner); err != nil {
		return err
	}
	runtime.LockOSThread()
	for _, call := range [][2]uintptr{{unix.SYS_SETGID, uintptr(owner.Gid)}, {unix.SYS_SETUID, uintptr(owner.Uid)}} {
		if _, _, errno := unix.RawSyscall(call[0], call[1], 0, 0); errno != 0 {
			return errno
		}
	}
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit); err != nil {
		return err
	}
	limit.Cur = files
	return unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil)
}
