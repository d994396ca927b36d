package loop

const (
	// BufferSize is the most that a socket holds unread.
	BufferSize  = 64 << 10
	smallSize   = 2 << 10
	keptBuffers = 32
)

// pool lends buffers in two sizes. The last one back is the first one out, so it is still in the cache.
type pool struct{ small, large [][]byte }

// get returns an empty buffer with room for size bytes, or BufferSize if that is less.
func (p *pool) get(size int) []byte {
	list, size := p.class(size)
	if n := len(*list) - 1; n >= 0 {
		b := (*list)[n]
		(*list)[n], *list = nil, (*list)[:n]
		return b
	}
	return make([]byte, 0, size)
}

func (p *pool) put(b []byte) {
	if list, size := p.class(cap(b)); cap(b) >= size && cap(b) <= 4*size && len(*list) < keptBuffers {
		*list = append(*list, b[:0])
	}
}

func (p *pool) class(size int) (*[][]byte, int) {
	if size <= smallSize {
		return &p.small, smallSize
	}
	return &p.large, BufferSize
}
