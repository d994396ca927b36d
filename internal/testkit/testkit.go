// Package testkit holds the small helpers that the tests of several packages share.
package testkit

import "runtime"

// LiveHeap returns the bytes that the process holds after a collection.
func LiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// Signalled takes a signal if one is waiting.
func Signalled(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
