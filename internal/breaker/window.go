package breaker

import (
	"slices"
	"time"
)

// Slices is how many steps a time window moves in: an outcome leaves it up to one step early.
const Slices = 60

// Counts describes a set of calls. One call can be both failed and slow.
type Counts struct{ Calls, Failed, Slow int }

// Plus returns the counts of both sets together.
func (c Counts) Plus(o Counts) Counts {
	return Counts{c.Calls + o.Calls, c.Failed + o.Failed, c.Slow + o.Slow}
}

func (c *Counts) add(o Counts) { *c = c.Plus(o) }

func (c *Counts) subtract(o Counts) { c.add(Counts{-o.Calls, -o.Failed, -o.Slow}) }

// A cell is one source's share of one slot. A slot is a step of time, or in a count window a single call.
type cell struct {
	slot   int64
	source Source
	Counts
}

type window struct {
	shape   Shape
	edition uint32 // grows when the shape changes, since slots then mean something else
	cells   []cell // oldest first; those before head have expired
	head    int
	total   Counts

	slot    int64
	slotEnd time.Duration // time windows: when slot stops being the current one
}

func (w *window) clear() { w.cells, w.head, w.total = w.cells[:0], 0, Counts{} }

// add counts calls and returns their slot.
func (w *window) add(now time.Duration, source Source, counts Counts) int64 {
	if w.shape.Calls > 0 {
		w.slot++
	}
	w.expire(now)
	c := w.find(w.slot, source)
	if c == nil {
		c = w.push(cell{slot: w.slot, source: source})
	}
	c.add(counts)
	w.total.add(counts)
	for w.shape.Calls > 0 && w.total.Calls > w.shape.Calls {
		w.pop()
	}
	return w.slot
}

// fail marks as failed a slow call that is already counted, and reports whether the window still holds it.
func (w *window) fail(now time.Duration, slot int64, source Source) bool {
	w.expire(now)
	c := w.find(slot, source)
	if c == nil || c.Slow == 0 || c.Failed == c.Calls {
		return false
	}
	c.Failed++
	w.total.Failed++
	return true
}

func (w *window) expire(now time.Duration) {
	if w.shape.Calls > 0 || now < w.slotEnd {
		return
	}
	step := max(1, w.shape.Duration/Slices)
	w.slot = int64(now / step)
	w.slotEnd = time.Duration(w.slot+1) * step
	for w.head < len(w.cells) && w.cells[w.head].slot <= w.slot-Slices {
		w.pop()
	}
}

func (w *window) find(slot int64, source Source) *cell {
	for i := len(w.cells) - 1; i >= w.head && w.cells[i].slot >= slot; i-- {
		if c := &w.cells[i]; c.slot == slot && c.source == source {
			return c
		}
	}
	return nil
}

func (w *window) push(c cell) *cell {
	if w.head > len(w.cells)/2 {
		w.cells, w.head = w.cells[:copy(w.cells, w.cells[w.head:])], 0
	}
	w.cells = append(w.cells, c)
	return &w.cells[len(w.cells)-1]
}

func (w *window) pop() {
	w.total.subtract(w.cells[w.head].Counts)
	w.head++
}

func (w *window) forget(source Source) {
	w.total.subtract(w.bySource()[source])
	live := slices.DeleteFunc(w.cells[w.head:], func(c cell) bool { return c.source == source })
	w.cells = w.cells[:w.head+len(live)]
}

func (w *window) bySource() map[Source]Counts {
	shares := map[Source]Counts{}
	for _, c := range w.cells[w.head:] {
		share := shares[c.source]
		share.add(c.Counts)
		shares[c.source] = share
	}
	return shares
}
