package plugin

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/term"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

const (
	// The alternate screen, with no cursor and no line wrap, and the way back.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"

	frameInterval = 250 * time.Millisecond
	relistPause   = time.Second
)

// keystroke matches an escape sequence or one character.
var keystroke = regexp.MustCompile(`\x1b[\[O][0-9;]*[A-Z~]|(?s:.)`)

// change is an edit to the board. Other goroutines send changes, and only the drawing one applies them.
type change func(*board)

func (in *invocation) live(ctx context.Context, c *cluster, b *board, interval time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	keys, changes := make(chan string), make(chan change)
	if keyboard, ok := in.In.(*os.File); ok && term.IsTerminal(int(keyboard.Fd())) {
		cooked, err := term.MakeRaw(int(keyboard.Fd()))
		if err != nil {
			return err
		}
		defer term.Restore(int(keyboard.Fd()), cooked) //nolint:errcheck // It fails only if the terminal is gone.
		go readKeys(ctx, keyboard, keys)
	}
	fmt.Fprint(in.Out, enterScreen)
	defer fmt.Fprint(in.Out, leaveScreen)
	go c.followPolicies(ctx, b.version, changes)
	go c.followTraffic(ctx, interval, changes)

	v := &view{where: c.where()}
	frames := time.NewTicker(frameInterval)
	defer frames.Stop()
	for draw := true; ; {
		if draw {
			v.show(in.Out, &page{Screen: text.Detect(in.Out), now: in.now()}, b.report())
		}
		select {
		case <-ctx.Done():
			return nil
		case apply := <-changes:
			apply(b)
			draw = false
		case key := <-keys:
			if draw = v.press(key); !draw {
				return nil
			}
		case <-frames.C:
			draw = true
		}
	}
}

func send[T any](ctx context.Context, to chan<- T, item T) {
	select {
	case to <- item:
	case <-ctx.Done():
	}
}

func readKeys(ctx context.Context, keyboard io.Reader, keys chan<- string) {
	buffer := make([]byte, 256)
	for ctx.Err() == nil {
		n, err := keyboard.Read(buffer)
		if err != nil {
			return
		}
		for _, key := range keystroke.FindAllString(string(buffer[:n]), -1) {
			send(ctx, keys, key)
		}
	}
}

func (c *cluster) followTraffic(ctx context.Context, interval time.Duration, changes chan<- change) {
	for ok := true; ok; ok = pause(ctx, interval) {
		r := c.readTraffic(ctx)
		send(ctx, changes, func(b *board) { b.read(r) })
	}
}

// followPolicies lists anew whenever a watch ends. A user who may list but not watch is thus served by polling.
func (c *cluster) followPolicies(ctx context.Context, version string, changes chan<- change) {
	for {
		c.watchPolicies(ctx, version, changes)
		if !pause(ctx, relistPause) {
			return
		}
		list, err := c.listPolicies(ctx, c.scope)
		if err != nil {
			send(ctx, changes, func(b *board) { b.watchErr = c.advise(err) })
			version = ""
			continue
		}
		version = list.ResourceVersion
		send(ctx, changes, func(b *board) { b.replace(list) })
	}
}

// watchPolicies drops its errors, because the list that follows meets the same ones or mends them.
func (c *cluster) watchPolicies(ctx context.Context, version string, changes chan<- change) {
	if version == "" {
		return
	}
	events, err := c.Watch(ctx, &v1alpha1.CircuitBreakerPolicyList{},
		&client.ListOptions{Namespace: c.scope, Raw: &metav1.ListOptions{ResourceVersion: version}})
	if err != nil {
		return
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		p, ok := event.Object.(*policy)
		if !ok {
			return
		}
		send(ctx, changes, func(b *board) {
			if b.policies[keyOf(p)] = p; event.Type == watch.Deleted {
				delete(b.policies, keyOf(p))
			}
		})
	}
}

// view is the part of the table that is on the screen.
type view struct {
	where string
	// first is the index of the top row, and room the number of rows that fit.
	first, room int
	shown       string
}

// press handles a key, and tells whether to go on.
func (v *view) press(key string) bool {
	switch key {
	case "q", "\x03", "\x04":
		return false
	case "j", "\x1b[B", "\x1bOB":
		v.first++
	case "k", "\x1b[A", "\x1bOA":
		v.first--
	case " ", "\x1b[6~":
		v.first += v.room
	case "b", "\x1b[5~":
		v.first -= v.room
	case "g", "\x1b[H", "\x1b[1~":
		v.first = 0
	}
	return true
}

func (v *view) show(out io.Writer, p *page, r *topReport) {
	v.compose(p, r)
	// Each line is overwritten in place, since clearing the screen first would flicker.
	frame := "\x1b[H\x1b[K" + strings.Join(p.lines, "\r\n\x1b[K")
	if key := fmt.Sprint(p.Screen) + frame; key != v.shown {
		v.shown = key
		fmt.Fprint(out, frame)
	}
}

// compose fills the page to the screen's height.
func (v *view) compose(p *page, r *topReport) {
	p.add(r.summary(p))
	for _, warning := range r.Warnings {
		p.add(p.Paragraph(text.S(""), text.Span{Text: warning, Style: text.Yellow})...)
	}
	p.add("")
	const titlesAndFooter = 2
	v.room = max(p.Height-len(p.lines)-titlesAndFooter, 1)
	v.first = max(min(v.first, len(r.Policies)-v.room), 0)
	end := min(v.first+v.room, len(r.Policies))
	p.add(r.table(p, r.Policies[v.first:end])...)
	p.add(make([]string, max(p.Height-len(p.lines)-1, 0))...)
	footer := v.where + "  ·  q quits"
	if len(r.Policies) > v.room {
		footer += fmt.Sprintf("  ·  ↑↓ scroll  ·  rows %d-%d of %d", v.first+1, end, len(r.Policies))
	}
	p.add(p.Paint(text.Span{Text: footer, Style: text.Faint}))
}
