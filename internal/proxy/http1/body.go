package http1

import (
	"errors"
	"math"
)

// ErrChunk says that a chunked body is malformed.
var ErrChunk = errors.New("the chunked body is malformed")

type bodyState uint8

const (
	done bodyState = iota
	counted
	endless

	chunkStart
	chunkSize
	chunkSpace
	chunkExtension
	chunkSizeLF
	chunkData
	chunkDataCR
	chunkDataLF
	trailerStart
	trailer
	trailerLF
	finalLF
	malformed
)

// Body follows a message body to its end. The zero Body is an empty one.
type Body struct {
	state bodyState
	left  int64 // of the body, or of the chunk
}

func sized(length int64) Body {
	if length == 0 {
		return Body{}
	}
	return Body{counted, length}
}

// Endless returns a body that lasts until its connection closes.
func Endless() Body { return Body{state: endless} }

// Done reports whether the body is whole.
func (b *Body) Done() bool { return b.state == done }

// IsEndless reports whether a close is what ends the body.
func (b *Body) IsEndless() bool { return b.state == endless }

// Left returns how many bytes are still to come, if that is known.
func (b *Body) Left() (n int64, known bool) { return b.left, b.state <= counted }

// Opaque returns how many of the coming bytes are content, and so need not be seen.
func (b *Body) Opaque() int64 {
	switch b.state {
	case counted, chunkData:
		return b.left
	case endless:
		return math.MaxInt64
	default:
		return 0
	}
}

// Pass takes n bytes unseen, which is at most Opaque.
func (b *Body) Pass(n int) {
	if b.state == endless || n == 0 {
		return
	}
	if b.left -= int64(n); b.left == 0 {
		b.state = b.afterData()
	}
}

// Next takes n bytes from the start of p, of which data is the content. It is called until p or the body is used up.
func (b *Body) Next(p []byte) (n int, data []byte, err error) {
	for ; n < len(p); n++ {
		switch b.state {
		case done:
			return n, nil, nil
		case endless:
			return len(p), p, nil
		case counted, chunkData:
			data = p[n : n+int(min(b.left, int64(len(p)-n)))]
			b.Pass(len(data))
			return n + len(data), data, nil
		default:
			if b.state = b.step(p[n]); b.state == malformed {
				return n, nil, ErrChunk
			}
		}
	}
	return n, nil, nil
}

func (b *Body) afterData() bodyState {
	if b.state == counted {
		return done
	}
	return chunkDataCR
}

// step takes one byte of chunk framing.
func (b *Body) step(c byte) bodyState {
	switch b.state {
	case chunkStart, chunkSize, chunkSpace:
		return b.sizeStep(c)
	case chunkExtension:
		return lineStep(c, chunkExtension, chunkSizeLF)
	case chunkSizeLF:
		if b.left == 0 {
			return expect(c, '\n', trailerStart)
		}
		return expect(c, '\n', chunkData)
	case chunkDataCR:
		return expect(c, '\r', chunkDataLF)
	case chunkDataLF:
		return expect(c, '\n', chunkStart)
	case trailerStart:
		return lineStep(c, trailer, finalLF)
	case trailer:
		return lineStep(c, trailer, trailerLF)
	case trailerLF:
		return expect(c, '\n', trailerStart)
	case finalLF:
		return expect(c, '\n', done)
	default:
		return malformed
	}
}

func (b *Body) sizeStep(c byte) bodyState {
	digit := int64(-1)
	if isDigit(c) {
		digit = int64(c - '0')
	} else if lower := c | 0x20; 'a' <= lower && lower <= 'f' {
		digit = int64(lower-'a') + 10
	}
	switch {
	case digit >= 0 && b.state != chunkSpace && b.left < 1<<58:
		b.left = b.left<<4 | digit
		return chunkSize
	case b.state == chunkStart:
		return malformed
	case isSpace(c):
		return chunkSpace
	case c == ';':
		return chunkExtension
	default:
		return expect(c, '\r', chunkSizeLF)
	}
}

// lineStep refuses a bare LF, which servers disagree about.
func lineStep(c byte, within, atCR bodyState) bodyState {
	switch c {
	case '\r':
		return atCR
	case '\n':
		return malformed
	default:
		return within
	}
}

func expect(c, want byte, next bodyState) bodyState {
	if c != want {
		return malformed
	}
	return next
}
