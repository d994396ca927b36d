package wire

import (
	"cmp"
	"time"
)

// PooledWindow is how long a fleet remembers an outcome. A window of calls stands for a minute, since the last
// calls of a whole fleet may all be one caller's.
func (b *Breaker) PooledWindow() time.Duration {
	return cmp.Or(time.Duration(b.GetWindowDuration()), time.Minute)
}

// EvidenceGap is the longest that a caller in a fleet keeps an outcome to itself.
func (b *Breaker) EvidenceGap() time.Duration {
	return min(max(b.PooledWindow()/60, ReportGap), time.Second)
}
