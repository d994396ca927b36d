package proxy

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/net/http2"

	"github.com/fusebox-dev/fusebox/internal/loop"
)

const (
	frameHeaderSize = 9
	// MaxFrame is the largest HTTP/2 frame that is read or written, and the least that the protocol allows.
	MaxFrame = 16 << 10
)

// codec is the one Framer of all connections, so that an idle one holds no frame buffers.
// That works because it is given whole frames, and is not asked to check their order.
type codec struct {
	framer *http2.Framer
	in     bytes.Reader
	out    *loop.Socket
	block  bytes.Buffer // a header block being encoded
}

func newCodec() *codec {
	c := &codec{}
	c.framer = http2.NewFramer(c, &c.in)
	c.framer.SetReuseFrames()
	return c
}

// Write queues a frame that the Framer has made.
func (c *codec) Write(p []byte) (int, error) {
	c.out.Queue(p)
	return len(p), nil
}

// parse returns a frame that is valid until the next one is parsed.
func (c *codec) parse(h http2.FrameHeader, payload []byte) (http2.Frame, error) {
	c.in.Reset(payload)
	return c.framer.ReadFrameForHeader(h)
}

var validHeader, _ = http2.ReadFrameHeader(bytes.NewReader(make([]byte, frameHeaderSize)))

func parseFrameHeader(p []byte) http2.FrameHeader {
	h := validHeader // for an unexported flag, without which frames refuse access to their payload
	h.Length = binary.BigEndian.Uint32(p) >> 8
	h.Type, h.Flags = http2.FrameType(p[3]), http2.Flags(p[4])
	h.StreamID = binary.BigEndian.Uint32(p[5:]) &^ (1 << 31)
	return h
}

// queueFrame writes the frames that carry calls, with one copy fewer than the Framer makes.
func queueFrame(to *loop.Socket, kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	var header [frameHeaderSize]byte
	putFrameHeader(&header, kind, flags, id, len(payload))
	to.Queue(header[:])
	to.Queue(payload)
}

func putFrameHeader(header *[frameHeaderSize]byte, kind http2.FrameType, flags http2.Flags, id uint32, length int) {
	binary.BigEndian.PutUint32(header[:], uint32(length)<<8|uint32(kind))
	header[4] = byte(flags)
	binary.BigEndian.PutUint32(header[5:], id)
}
