package proxy

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"

	"github.com/fusebox-dev/fusebox/internal/guard"
)

const grpcContentType = "application/grpc"

// emptyMessage is a gRPC message of no bytes, which decodes to any type's zero value.
var emptyMessage = make([]byte, 5)

func (st *stream) receiveHead(block *headerBlock) error {
	head := fields(block.fields)
	status, err := strconv.Atoi(head.get(":status"))
	switch {
	case err != nil || status < http.StatusOK && block.end:
		return http2.StreamError{StreamID: st.upID, Code: http2.ErrCodeProtocol}
	case status < http.StatusOK:
		if down := st.session.down; down.sock.Pending() < maxBacklog {
			down.writeHeaders(st.id, head, false)
		}
		if status == http.StatusContinue && !st.request.ended && !st.stalled {
			st.call.Uploading()
		}
		return nil
	}
	f := &st.response
	f.head, block.fields = head, f.head
	f.begun, f.ended, st.status = true, block.end, status
	st.session.mark(st)
	return nil
}

func (st *stream) download() {
	if st.up != nil && !st.held && !st.concluded {
		st.tellGuard()
	}
	if f := &st.response; f.begun && !st.held && (st.announced || st.replied) {
		st.relayResponse()
	} else if st.hungUp {
		st.refuse(st.code)
	}
}

func (st *stream) tellGuard() {
	f := &st.response
	if f.begun && !st.announced {
		st.announce()
	}
	switch {
	case st.up == nil || st.held:
	case f.ended && !st.grpcPending && st.wrongLength():
		st.concluded = true
		st.call.Garbled()
	case f.ended:
		st.concluded = true
		if st.grpcPending {
			st.call.GRPCStatus(grpcCode(f.trailers.get("grpc-status")), &f.trailers)
		}
		st.call.End()
	case st.lost:
		st.concluded = true
		st.call.Failed(st.fault)
	}
}

// wrongLength reports whether an answer that has ended belies its Content-Length, which the client takes for an error.
func (st *stream) wrongLength() bool {
	declared := st.response.head.get("content-length")
	if declared == "" || st.view.Method == http.MethodHead || !allowsBody(st.status) {
		return false
	}
	length, err := strconv.ParseInt(declared, 10, 64)
	return err == nil && length != st.received
}

func (st *stream) announce() {
	f := &st.response
	st.announced, st.held = true, true
	if st.view.Kind == guard.GRPC {
		if code := f.head.get("grpc-status"); code != "" && f.ended {
			st.call.GRPCStatus(grpcCode(code), &f.head)
			return
		}
		if st.status == http.StatusOK && !f.ended {
			st.grpcPending = true
			st.call.GRPCHeaders()
			return
		}
	}
	st.call.Head(st.status, &f.head)
}

func grpcCode(text string) uint32 {
	code, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return uint32(codes.Unknown)
	}
	return uint32(code)
}

func (st *stream) relayResponse() {
	f, down := &st.response, st.session.down
	if !f.opened {
		f.open(down, st.id, f.head)
	}
	f.preset = f.preset[f.write(down, st.id, f.preset, f.queue == nil):]
	f.dequeue(f.write(down, st.id, f.queued(), true))
	f.finish(down, st.id)
	if st.up != nil && !st.lost {
		f.replenish(st.upID)
	}
	switch {
	case f.waiting() > 0:
		down.park(st, f)
	case st.hungUp:
		st.refuse(st.code)
	case !f.closed:
	case st.uploading():
		st.up.answersEarly = true
	case st.request.closed || st.request.ended && (st.replied || st.lost):
		st.close(http2.ErrCodeNo)
	case st.replied:
		st.endUpload()
	case st.lost: // the whole answer is out, and the server wants no more of the request
		st.refuse(http2.ErrCodeNo)
	}
}

// endUpload deals with the rest of a request that we have answered. One of known length is read and dropped,
// since some clients, such as curl 7, take even a reset with no error for a failure and lose the answer.
func (st *stream) endUpload() {
	f := &st.request
	if f.head.get("content-length") == "" || f.head.get("expect") != "" {
		st.session.cut = append(st.session.cut, st)
	} else if f.allowance <= defaultWindow/2 {
		f.source.credit(st.id, streamWindow-f.allowance)
		f.allowance = streamWindow
	}
}

// Deliver implements guard.Transport.
func (st *stream) Deliver(extra []guard.Header) {
	st.held = false
	st.forget()
	st.response.head.addAll(extra)
	st.session.mark(st)
}

func (f *fields) addAll(headers []guard.Header) {
	for _, h := range headers {
		// A gRPC answer has its own type already.
		if name := strings.ToLower(h.Name); name != "content-type" || f.get(name) == "" {
			f.add(name, h.Value)
		}
	}
}

// Reply implements guard.Transport.
func (st *stream) Reply(answer *guard.Answer) {
	f := &st.response
	midway := st.announced && !st.held
	st.leave(http2.ErrCodeCancel)
	st.request.dropQueue()
	if !midway {
		f.restart(nil)
		f.head.add(":status", strconv.Itoa(answer.Status))
	}
	st.replied, f.begun, f.ended = true, true, true
	switch {
	case midway:
		f.trailing = true
		f.trailers.addStatus(answer)
	case st.view.Kind == guard.GRPC:
		st.replyGRPC(answer)
	default:
		f.head.addAll(answer.Headers)
		if allowsBody(answer.Status) {
			f.head.add("content-length", strconv.Itoa(len(answer.Body)))
			if st.view.Method != http.MethodHead {
				f.preset = answer.Body
			}
		}
	}
	st.session.mark(st)
}

func (st *stream) replyGRPC(answer *guard.Answer) {
	f := &st.response
	f.head[0].Value = "200"
	f.head.add("content-type", grpcContentType)
	if answer.Code != codes.OK {
		f.head.addStatus(answer) // trailers only, in one frame
		return
	}
	f.preset, f.trailing = emptyMessage, true
	f.head.addAll(answer.Headers)
	f.trailers.addStatus(answer)
}

func (f *fields) addStatus(answer *guard.Answer) {
	f.add("grpc-status", strconv.Itoa(int(answer.Code)))
	f.add("grpc-message", url.PathEscape(strings.TrimSuffix(string(answer.Body), "\n")))
	f.addAll(answer.Headers)
}

// Hangup implements guard.Transport.
func (st *stream) Hangup() {
	if st.severed && st.view.Kind == guard.GRPC {
		// On its own connection the client would have seen UNAVAILABLE, which it may retry; a reset reads as INTERNAL.
		st.Reply(&guard.Answer{Code: codes.Unavailable, Body: []byte("fusebox: the connection to the upstream was lost")})
		return
	}
	st.hungUp = true
	st.session.mark(st)
}
