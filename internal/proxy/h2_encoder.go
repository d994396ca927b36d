package proxy

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/net/http2/hpack"
)

// longValue is the length from which a value is compressed only once it has been repeated.
const longValue = 128

// encoder writes one connection's header blocks.
//
// hpack's own would Huffman-code and index every value. For a long one that comes once, such as a signature,
// that doubles the cost of the call and pushes the useful entries out of the table.
type encoder struct {
	*hpack.Encoder
	block *bytes.Buffer

	recent     []string // long values, as many as the table would hold
	recentSize int
}

func newEncoder(block *bytes.Buffer) encoder {
	return encoder{Encoder: hpack.NewEncoder(block), block: block}
}

// encode returns a block that is valid until the next one of any connection.
func (e *encoder) encode(list fields) *bytes.Buffer {
	e.block.Reset()
	for i, field := range list {
		// The first is always left to hpack, which may owe a change of the table's size.
		if i == 0 || len(field.Value) < longValue || !field.Sensitive && e.repeats(field.Value) {
			_ = e.WriteField(field)
		} else {
			e.writeLiteral(field)
		}
	}
	return e.block
}

func (e *encoder) repeats(value string) bool {
	if len(value) > headerTableSize {
		return false
	}
	if slices.Contains(e.recent, value) {
		return true
	}
	e.recent, e.recentSize = append(e.recent, value), e.recentSize+len(value)
	for e.recentSize > headerTableSize {
		e.recentSize -= len(e.recent[0])
		e.recent = slices.Delete(e.recent, 0, 1)
	}
	return false
}

// writeLiteral writes a field that leaves the table alone (RFC 7541, 6.2.2 and 6.2.3).
func (e *encoder) writeLiteral(field hpack.HeaderField) {
	const neverIndexed = 0x10
	b := append(e.block.AvailableBuffer(), 0)
	if field.Sensitive {
		b[0] = neverIndexed
	}
	e.block.Write(appendString(appendString(b, field.Name), field.Value))
}

func appendString(b []byte, s string) []byte {
	const prefixMax = 1<<7 - 1
	if b = append(b, byte(min(len(s), prefixMax))); len(s) >= prefixMax {
		b = binary.AppendUvarint(b, uint64(len(s)-prefixMax))
	}
	return append(b, s...)
}
