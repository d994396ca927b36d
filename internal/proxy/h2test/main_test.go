package h2test

import (
	"context"
	"log"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
)

// errorWatch notes the errors that are logged. The loop logs a panic and resets its connection, which a test may not notice.
type errorWatch struct {
	slog.Handler
	seen atomic.Bool
}

func (w *errorWatch) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelError {
		w.seen.Store(true)
	}
	return w.Handler.Handle(ctx, r)
}

func TestMain(m *testing.M) {
	watch := &errorWatch{Handler: slog.NewTextHandler(os.Stderr, nil)}
	slog.SetDefault(slog.New(watch))
	if m.Run(); watch.seen.Load() {
		log.Fatal("a sidecar logged an error")
	}
}
