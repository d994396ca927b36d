package proxy

import "golang.org/x/net/http2"

// gracefulGoAway names the highest stream there can be, so that every stream already on its way stays good.
var gracefulGoAway = [...]byte{
	0, 0, 8, byte(http2.FrameGoAway), 0, 0, 0, 0, 0,
	0x7f, 0xff, 0xff, 0xff, 0, 0, 0, byte(http2.ErrCodeNo),
}

// looksLikeSettings reports whether a server's first bytes are HTTP/2's greeting, which may come before the client's.
func looksLikeSettings(p []byte) bool {
	const settingSize = 6
	if len(p) < frameHeaderSize {
		return false
	}
	h := parseFrameHeader(p)
	return h.Type == http2.FrameSettings && h.Flags == 0 && h.StreamID == 0 && h.Length%settingSize == 0 && h.Length <= MaxFrame
}

// frameWatch follows a server's HTTP/2 frames as they pass, to find a place where one more may be put.
type frameWatch struct {
	header  [frameHeaderSize]byte
	have    int // bytes of header
	left    int // bytes of payload
	started bool
	inBlock bool // a header block is open
	// closed is set if the server did not begin with SETTINGS, or has sent a GOAWAY itself.
	// One of ours after that would name a higher stream, for which clients drop the connection.
	closed bool
}

func (w *frameWatch) between() bool {
	return w.started && !w.closed && !w.inBlock && w.have == 0 && w.left == 0
}

// scan follows p and returns its length, or with stop set, its length up to the first such place.
func (w *frameWatch) scan(p []byte, stop bool) (n int) {
	for n < len(p) && (!stop || !w.between()) {
		if w.left > 0 {
			skip := min(w.left, len(p)-n)
			n, w.left = n+skip, w.left-skip
			continue
		}
		copied := copy(w.header[w.have:], p[n:])
		if n, w.have = n+copied, w.have+copied; w.have == frameHeaderSize {
			w.begin(parseFrameHeader(w.header[:]))
		}
	}
	return n
}

func (w *frameWatch) begin(h http2.FrameHeader) {
	w.closed = w.closed || !w.started && h.Type != http2.FrameSettings || h.Type == http2.FrameGoAway
	w.started, w.have, w.left = true, 0, int(h.Length)
	if h.Type == http2.FrameHeaders || h.Type == http2.FramePushPromise || h.Type == http2.FrameContinuation {
		w.inBlock = !h.Flags.Has(http2.FlagHeadersEndHeaders)
	}
}
