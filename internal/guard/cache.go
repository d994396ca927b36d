package guard

import (
	"container/list"
	"crypto/sha256"
	"time"
)

const (
	// CacheSize bounds all cached answers together, those still arriving included.
	CacheSize = 8 << 20
	// MaxCachedBody bounds one answer's body.
	MaxCachedBody = 1 << 20

	entryOverhead  = 640 // the entry, its list element, and its share of a map that never shrinks
	headerOverhead = 32
)

type cacheKey [sha256.Size]byte

// An entry is a stored answer, or the selector that tells how the answers for one URI are keyed.
type entry struct {
	key  cacheKey
	size int

	selector selector

	headers     []Header
	headerBytes int // of the memory that their strings share
	body        []byte
	age         int // seconds, as the upstream gave it
	at          time.Duration
}

// cache drops the least recently used entries to stay within CacheSize.
type cache struct {
	entries map[cacheKey]*list.Element
	order   list.List // of *entry, most recently used first
	used    int
}

func (c *cache) get(key cacheKey) *entry {
	element := c.entries[key]
	if element == nil {
		return nil
	}
	c.order.MoveToFront(element)
	e, _ := element.Value.(*entry)
	return e
}

func (c *cache) put(e *entry) {
	c.remove(e.key)
	e.size = entryOverhead + cap(e.body) + e.headerBytes + headerOverhead*cap(e.headers)
	for _, name := range e.selector.names {
		e.size += headerOverhead + len(name)
	}
	if !c.reserve(e.size) {
		return
	}
	if c.entries == nil {
		c.entries = map[cacheKey]*list.Element{}
	}
	c.entries[e.key] = c.order.PushFront(e)
}

func (c *cache) remove(key cacheKey) {
	if element := c.entries[key]; element != nil {
		delete(c.entries, key)
		e, _ := c.order.Remove(element).(*entry)
		c.used -= e.size
	}
}

func (c *cache) reserve(size int) bool {
	for c.used+size > CacheSize && c.order.Len() > 0 {
		oldest, _ := c.order.Back().Value.(*entry)
		c.remove(oldest.key)
	}
	if c.used+size > CacheSize {
		return false
	}
	c.used += size
	return true
}
