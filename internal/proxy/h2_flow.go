package proxy

import (
	"bytes"
	"iter"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// streamWindow is the most that one stream can have waiting here for a slow reader, in each direction.
	streamWindow = 256 << 10
	// maxAhead is how many of a peer's flows may send more than their target has asked for. Together they stay
	// below maxBuffered, so that streams which nobody reads never stop the others.
	maxAhead = 32
	// keptFields is the longest header list whose memory is kept for the next stream.
	keptFields = 64
)

// fields is a header block.
type fields []hpack.HeaderField

// All implements guard.Headers.
func (f *fields) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for _, field := range *f {
			if !field.IsPseudo() && !yield(field.Name, field.Value) {
				return
			}
		}
	}
}

func (f *fields) get(name string) string {
	for i := range *f {
		if (*f)[i].Name == name {
			return (*f)[i].Value
		}
	}
	return ""
}

func (f *fields) add(name, value string) {
	*f = append(*f, hpack.HeaderField{Name: name, Value: value})
}

// emptied returns f with no fields, and with its memory if that is small.
func (f *fields) emptied() fields {
	if cap(*f) > keptFields {
		return nil
	}
	clear(*f)
	return (*f)[:0]
}

var queues = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// flow is one direction of a stream: what its source has sent, and how much of that its target has been given.
type flow struct {
	head, trailers fields
	preset         []byte        // data that is not ours to change, and goes before the queue
	queue          *bytes.Buffer // data that the target could not take yet; nil if none
	source         *peer         // who is charged for the queue

	begun, trailing, ended bool // the source has sent its head, trailers, and its end
	opened, closed         bool // the target has been given the head, and the end

	allowance int  // what the source may still send
	window    int  // what the target will still take
	ahead     bool // it has one of its source's maxAhead places
	parkedOn  *peer
}

// restart empties the flow but keeps its memory, and its place on a peer's list.
func (f *flow) restart(source *peer) {
	f.dropQueue()
	if f.ahead {
		f.source.ahead--
	}
	*f = flow{
		head: f.head.emptied(), trailers: f.trailers.emptied(),
		source: source, allowance: defaultWindow, window: f.window, parkedOn: f.parkedOn,
	}
}

func (f *flow) queued() []byte {
	if f.queue == nil {
		return nil
	}
	return f.queue.Bytes()
}

func (f *flow) waiting() int { return len(f.preset) + len(f.queued()) }

func (f *flow) enqueue(data []byte) {
	if len(data) == 0 {
		return
	}
	if f.queue == nil {
		f.queue, _ = queues.Get().(*bytes.Buffer)
	}
	f.queue.Write(data)
	f.source.buffered += len(data)
}

func (f *flow) dequeue(n int) {
	if n == 0 {
		return
	}
	f.queue.Next(n)
	if f.source.buffered -= n; f.queue.Len() == 0 {
		f.queue.Reset()
		queues.Put(f.queue)
		f.queue = nil
	}
}

func (f *flow) dropQueue() { f.dequeue(len(f.queued())) }

// write gives the target as much of data as it will take. Last says that nothing of the body waits behind data.
func (f *flow) write(to *peer, id uint32, data []byte, last bool) (n int) {
	for n < len(data) {
		size := min(len(data)-n, f.window, to.window, MaxFrame)
		if size <= 0 || !to.hasRoom() {
			break
		}
		var flags http2.Flags
		if last && n+size == len(data) && f.ended && !f.trailing {
			flags, f.closed = http2.FlagDataEndStream, true
		}
		to.send(http2.FrameData, flags, id, data[n:n+size])
		n, f.window, to.window = n+size, f.window-size, to.window-size
	}
	return n
}

// open gives the target the head.
func (f *flow) open(to *peer, id uint32, head fields) {
	f.opened, f.closed = true, f.ended && !f.trailing && f.waiting() == 0
	to.writeHeaders(id, head, f.closed)
}

// finish gives the target the end, if all before it is out.
func (f *flow) finish(to *peer, id uint32) {
	if f.closed || !f.ended || f.waiting() > 0 {
		return
	}
	if f.closed = true; f.trailing {
		to.writeHeaders(id, f.trailers, true)
	} else {
		to.send(http2.FrameData, http2.FlagDataEndStream, id, nil)
	}
}

// replenish credits the source for what has been passed on, which is how a slow reader slows the writer.
func (f *flow) replenish(id uint32) {
	if f.ended || !f.ahead && f.allowance > defaultWindow/2 {
		return
	}
	if !f.ahead && f.source.ahead < maxAhead {
		f.ahead = true
		f.source.ahead++
	}
	goal, least := streamWindow, streamWindow/4
	if !f.ahead {
		goal, least = min(goal, f.window), 1
	}
	if due := goal - f.allowance - len(f.queued()); due >= least {
		f.allowance += due
		f.source.credit(id, due)
	}
}
