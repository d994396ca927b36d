package proxy

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func h2SeedFrames(f *testing.F) {
	f.Helper()
	var wire bytes.Buffer
	framer := http2.NewFramer(&wire, nil)
	_ = framer.WriteSettings(http2.Setting{ID: http2.SettingMaxFrameSize, Val: MaxFrame})
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x88}})
	_ = framer.WriteContinuation(1, true, []byte{0x90})
	_ = framer.WriteData(1, false, []byte("data"))
	_ = framer.WriteData(1, true, nil)
	_ = framer.WriteGoAway(1, http2.ErrCodeNo, nil)
	_ = framer.WritePing(false, [8]byte{})
	for _, step := range []uint8{0, 4, 255} {
		f.Add(wire.Bytes(), step)
	}
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"), uint8(3))
	f.Add(bytes.Repeat([]byte{0xff}, frameHeaderSize), uint8(0))
}

func FuzzFrameHeader(f *testing.F) {
	h2SeedFrames(f)
	f.Fuzz(func(t *testing.T, p []byte, _ uint8) {
		want, err := http2.ReadFrameHeader(bytes.NewReader(p))
		if err != nil {
			return
		}
		if got := parseFrameHeader(p); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
		var written [frameHeaderSize]byte
		putFrameHeader(&written, want.Type, want.Flags, want.StreamID, int(want.Length))
		if got, _ := http2.ReadFrameHeader(bytes.NewReader(written[:])); got != want {
			t.Fatalf("wrote %v, want %v", got, want)
		}
	})
}

// Each byte of the input makes a field, of one of a few lengths around those where the encoding changes.
func FuzzHeaderEncoder(f *testing.F) {
	f.Add([]byte{0, 1, 2, 3, 4, 5, 6, 7, 0x83, 0x45, 0x25, 5, 5}, uint16(256))
	f.Fuzz(func(t *testing.T, recipe []byte, tableSize uint16) {
		var list fields
		for _, b := range recipe[:min(len(recipe), 32)] {
			size := []int{0, 126, 127, longValue, 254, 255, 3000, 20_000}[b&7]
			list = append(list, hpack.HeaderField{Name: strings.Repeat("n", 1+int(b&0x40)*2), Value: strings.Repeat(string('a'+rune(b>>3&7)), size), Sensitive: b&0x80 != 0})
		}
		e, decoder := newEncoder(new(bytes.Buffer)), hpack.NewDecoder(headerTableSize, nil)
		for round := range 4 {
			if round == 2 {
				e.SetMaxDynamicTableSize(uint32(tableSize))
			}
			got, err := decoder.DecodeFull(e.encode(list).Bytes())
			if err != nil || !slices.Equal(got, list) {
				t.Fatalf("block %d does not decode to its fields: %v", round, err)
			}
		}
	})
}

func TestRepeatedTokenIsCompressed(t *testing.T) {
	e := newEncoder(new(bytes.Buffer))
	list := fields{{Name: ":method", Value: "GET"}, {Name: "authorization", Value: strings.Repeat("t", 1000)}}
	e.encode(list)
	e.encode(list)
	if size := e.encode(list).Len(); size != 2 {
		t.Fatalf("the third block has %d bytes, want one for each field", size)
	}
}

// h2Gaps returns the offsets at which the Framer takes a GOAWAY, in as much of p as it can read.
func h2Gaps(p []byte) (gaps []int, read int) {
	source := bytes.NewReader(p)
	framer := http2.NewFramer(nil, source)
	framer.SetMaxReadFrameSize(uint32(len(p)))
	for over := false; ; {
		frame, err := framer.ReadFrame()
		if err != nil || frame.Header().Type == http2.FramePushPromise { // the Framer does not follow its blocks
			return gaps, read
		}
		kind := frame.Header().Type
		over = over || kind == http2.FrameGoAway || read == 0 && kind != http2.FrameSettings
		read = len(p) - source.Len()
		if !over && h2ReadsWhole(slices.Concat(p[:read], gracefulGoAway[:])) {
			gaps = append(gaps, read)
		}
	}
}

func h2ReadsWhole(p []byte) bool {
	source := bytes.NewReader(p)
	framer := http2.NewFramer(nil, source)
	for source.Len() > 0 {
		if _, err := framer.ReadFrame(); err != nil {
			return false
		}
	}
	return true
}

// However the bytes are cut into reads, the watch stops at the first gap after it is asked to.
func FuzzFrameWatch(f *testing.F) {
	h2SeedFrames(f)
	f.Fuzz(func(t *testing.T, p []byte, step uint8) {
		p = p[:min(len(p), 512)]
		gaps, read := h2Gaps(p)
		var w frameWatch
		at := 0
		for piece := range slices.Chunk(p[:read], int(step)+1) {
			stopped, want := w, read
			if i, _ := slices.BinarySearch(gaps, at); i < len(gaps) {
				want = gaps[i]
			}
			if got := at + stopped.scan(p[at:read], true); got != want {
				t.Fatalf("from %d it stops at %d, want %d", at, got, want)
			}
			if at += w.scan(piece, false); w.between() != slices.Contains(gaps, at) {
				t.Fatalf("at %d between is %t; the gaps are %v", at, w.between(), gaps)
			}
		}
	})
}
