package proxy

import (
	"errors"
	"math"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/guard"
)

// headerBlock is the HEADERS frame and CONTINUATION frames being read.
type headerBlock struct {
	id        uint32 // 0 if none is open
	end       bool
	selfish   bool // it depends on its own stream
	fields    []hpack.HeaderField
	size, raw int // decoded and on the wire
}

func connError(code http2.ErrCode) error { return http2.ConnectionError(code) }

// readFrame acts on the next frame, and reports whether there was a whole one.
func (p *peer) readFrame() bool {
	if p.sock.Pending() > maxBacklog {
		p.clogged = true
		return false
	}
	in := p.sock.In()
	if len(in) < frameHeaderSize {
		p.checkEnd()
		return false
	}
	h := parseFrameHeader(in)
	size := frameHeaderSize + int(h.Length)
	var err error
	switch {
	case h.Length > MaxFrame:
		err = connError(http2.ErrCodeFrameSize)
	case len(in) < size:
		p.checkEnd()
		return false
	default:
		p.lastHeard, p.speakBy, p.pinged = p.session.now(), clock.Never, false
		p.sock.Skip(size)
		err = p.handle(h, in[frameHeaderSize:size])
	}
	if err != nil {
		p.complain(err)
	}
	return true
}

func (p *peer) checkEnd() {
	switch {
	case !p.sock.Ended():
	case p.isClient():
		p.session.clientGone()
	default:
		p.die()
	}
}

func (p *peer) complain(err error) {
	streamErr, ofStream := errors.AsType[http2.StreamError](err)
	if connErr, ok := errors.AsType[http2.ConnectionError](err); ok {
		p.fail(http2.ErrCode(connErr))
	} else if !ofStream {
		p.fail(http2.ErrCodeProtocol)
	} else if st := p.streams[streamErr.StreamID]; st == nil {
		p.resetStream(streamErr.StreamID, streamErr.Code)
	} else if p.isClient() {
		st.refuse(streamErr.Code)
	} else {
		p.resetStream(streamErr.StreamID, streamErr.Code)
		st.lose(guard.Broken, http2.ErrCodeInternal)
	}
}

func (p *peer) handle(h http2.FrameHeader, payload []byte) error {
	continues := h.Type == http2.FrameContinuation
	if continues != (p.block.id != 0) || continues && h.StreamID != p.block.id || !p.settled && h.Type != http2.FrameSettings {
		return connError(http2.ErrCodeProtocol)
	}
	// The frames that carry calls need no parsing unless they have padding or a priority.
	switch plain := h.StreamID != 0 && h.Flags&(http2.FlagDataPadded|http2.FlagHeadersPriority) == 0; {
	case plain && h.Type == http2.FrameData:
		return p.data(h, payload)
	case plain && h.Type == http2.FrameHeaders:
		return p.headers(h, payload, false)
	case continues:
		return p.fragment(h, payload)
	}
	frame, err := p.session.proxy.codec.parse(h, payload)
	if err != nil {
		if h.Type == http2.FrameHeaders { // its fields are lost, and the header table with them
			return connError(http2.ErrCodeProtocol)
		}
		return err
	}
	return p.dispatch(frame)
}

func (p *peer) dispatch(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.DataFrame:
		return p.data(f.FrameHeader, f.Data())
	case *http2.HeadersFrame:
		return p.headers(f.FrameHeader, f.HeaderBlockFragment(), f.HasPriority() && f.Priority.StreamDep == f.StreamID)
	case *http2.SettingsFrame:
		return p.settings(f)
	case *http2.WindowUpdateFrame:
		return p.windowUpdate(f.StreamID, int(f.Increment))
	case *http2.RSTStreamFrame:
		return p.streamReset(f.StreamID, f.ErrCode)
	case *http2.GoAwayFrame:
		p.goAway(f)
	case *http2.PingFrame:
		if !f.IsAck() {
			p.ping(f.Data)
		}
	case *http2.PriorityFrame:
		if f.StreamDep == f.StreamID {
			return http2.StreamError{StreamID: f.StreamID, Code: http2.ErrCodeProtocol}
		}
	case *http2.PushPromiseFrame:
		return connError(http2.ErrCodeProtocol)
	}
	return nil
}

// find returns an open stream, nil for one that has closed, and an error for one that never was.
func (p *peer) find(id uint32) (*stream, error) {
	st := p.streams[id]
	if st == nil && (id%2 == 0 || p.isClient() && id > p.session.lastID || !p.isClient() && id >= p.nextID) {
		return nil, connError(http2.ErrCodeProtocol)
	}
	return st, nil
}

func (p *peer) data(h http2.FrameHeader, data []byte) error {
	if p.allowance -= int(h.Length); p.allowance < 0 {
		return connError(http2.ErrCodeFlowControl)
	}
	st, err := p.find(h.StreamID)
	if err != nil || st == nil && !p.isClient() {
		return err
	}
	if st == nil || st.from(p).ended {
		return http2.StreamError{StreamID: h.StreamID, Code: http2.ErrCodeStreamClosed}
	}
	f := st.from(p)
	if f.allowance -= int(h.Length); f.allowance < 0 {
		return http2.StreamError{StreamID: h.StreamID, Code: http2.ErrCodeFlowControl}
	}
	if !f.begun {
		return http2.StreamError{StreamID: h.StreamID, Code: http2.ErrCodeProtocol}
	}
	f.ended = h.Flags.Has(http2.FlagDataEndStream)
	st.receive(p, data)
	return nil
}

func (p *peer) headers(h http2.FrameHeader, fragment []byte, selfish bool) error {
	p.block = headerBlock{id: h.StreamID, end: h.Flags.Has(http2.FlagHeadersEndStream), selfish: selfish, fields: p.block.fields[:0]}
	p.decoder.SetEmitEnabled(true)
	return p.fragment(h, fragment)
}

// addField collects a block's fields. Past the limit the decoder goes on, to keep its table right, but yields no more.
func (p *peer) addField(field hpack.HeaderField) {
	if p.block.size += int(field.Size()); p.block.size > maxHeaderList {
		p.decoder.SetEmitEnabled(false)
		return
	}
	p.block.fields = append(p.block.fields, field)
}

func (p *peer) fragment(h http2.FrameHeader, fragment []byte) error {
	if p.block.raw += frameHeaderSize + len(fragment); p.block.raw > 2*maxHeaderList {
		return connError(http2.ErrCodeEnhanceYourCalm)
	}
	if _, err := p.decoder.Write(fragment); err != nil {
		return connError(http2.ErrCodeCompression)
	}
	if !h.Flags.Has(http2.FlagHeadersEndHeaders) {
		return nil
	}
	if p.decoder.Close() != nil {
		return connError(http2.ErrCodeCompression)
	}
	id := p.block.id
	p.block.id = 0
	if p.isClient() && id%2 == 1 && id > p.session.lastID {
		return p.session.accept(id, &p.block)
	}
	return p.laterHeaders(id, &p.block)
}

// laterHeaders takes a response's head, or either side's trailers.
func (p *peer) laterHeaders(id uint32, block *headerBlock) error {
	st, err := p.find(id)
	switch {
	case err != nil:
		return err
	case st == nil && p.isClient() && len(block.fields) > 0 && block.fields[0].IsPseudo():
		return connError(http2.ErrCodeProtocol) // a new request under a used number; trailers may just have crossed a reset
	case st == nil:
		return nil
	case st.from(p).ended:
		return http2.StreamError{StreamID: id, Code: http2.ErrCodeStreamClosed}
	case block.selfish || block.size > maxHeaderList || st.from(p).begun && !block.end:
		return http2.StreamError{StreamID: id, Code: http2.ErrCodeProtocol}
	case !st.from(p).begun:
		return st.receiveHead(block)
	}
	f := st.from(p)
	f.trailers, block.fields = block.fields, f.trailers
	f.ended, f.trailing = true, true
	p.session.mark(st)
	return nil
}

func (p *peer) settings(f *http2.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	window := p.initialWindow
	if err := f.ForeachSetting(p.setting); err != nil {
		return err
	}
	if err := p.shiftWindows(p.initialWindow - window); err != nil {
		return err
	}
	p.settled = true
	_ = p.framer().WriteSettingsAck()
	if p == p.session.current {
		p.session.mirror(p.limits)
	}
	p.unpark()
	return nil
}

func (p *peer) setting(s http2.Setting) error {
	if err := s.Valid(); err != nil {
		return err
	}
	switch s.ID {
	case http2.SettingHeaderTableSize:
		p.encoder.SetMaxDynamicTableSize(s.Val)
	case http2.SettingMaxConcurrentStreams:
		p.limits.streams = s.Val
	case http2.SettingMaxHeaderListSize:
		p.limits.headSize = min(s.Val, unlimited)
	case http2.SettingInitialWindowSize:
		p.initialWindow = int(s.Val)
	default:
	}
	return nil
}

func (p *peer) shiftWindows(by int) error {
	if by == 0 {
		return nil
	}
	for _, st := range p.streams {
		f := st.towards(p)
		if f.window += by; f.window > math.MaxInt32 {
			return connError(http2.ErrCodeFlowControl)
		}
		p.session.mark(st)
	}
	return nil
}

func (p *peer) windowUpdate(id uint32, increment int) error {
	if id == 0 {
		if p.window += increment; p.window > math.MaxInt32 {
			return connError(http2.ErrCodeFlowControl)
		}
		p.unpark()
		return nil
	}
	st, err := p.find(id)
	if st == nil {
		return err
	}
	f := st.towards(p)
	if f.window += increment; f.window > math.MaxInt32 {
		return http2.StreamError{StreamID: id, Code: http2.ErrCodeFlowControl}
	}
	p.session.mark(st)
	return nil
}

func (p *peer) streamReset(id uint32, code http2.ErrCode) error {
	st, err := p.find(id)
	switch {
	case st == nil:
		return err
	case p.isClient():
		st.close(code)
	case code == http2.ErrCodeRefusedStream && !st.response.begun:
		st.lose(guard.Refused, code)
	case code == http2.ErrCodeInternal:
		st.lose(guard.Broken, code)
	case (code == http2.ErrCodeProtocol || code == http2.ErrCodeFrameSize) && !st.response.begun,
		code == http2.ErrCodeCancel && !st.request.ended:
		st.lose(guard.Excused, code) // the request was malformed, too large, or never finished
	default:
		st.lose(guard.Dropped, code)
	}
	return nil
}

func (p *peer) goAway(f *http2.GoAwayFrame) {
	if p.isClient() { // it will close when it is done
		return
	}
	p.retired, p.goneAway = true, true
	if f.ErrCode == http2.ErrCodeEnhanceYourCalm && string(f.DebugData()) == tooManyPings {
		p.session.goAwayWith(f.ErrCode, f.DebugData()) // the pings were the client's
	}
	p.session.upstreamEnding(p)
	for id, st := range p.streams {
		if id > f.LastStreamID && !st.response.begun {
			st.lose(guard.Refused, http2.ErrCodeRefusedStream)
		}
	}
	p.unpark()
}
