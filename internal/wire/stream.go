package wire

import "time"

// Both ends of the stream rely on these values, so they are as fixed as the messages.
const (
	// ServerName is on every manager's certificate, whichever address a sidecar reaches it by.
	ServerName = "fusebox-manager"
	// TokenKey is the metadata key of the sidecar's token.
	TokenKey = "fusebox-token"
	// HeartbeatInterval is the longest that a working manager stays silent.
	HeartbeatInterval = 2 * time.Second
	// MaxSidecarMessage is the size in bytes past which the manager refuses a message.
	MaxSidecarMessage = 1 << 20
	// MaxEntry is the size in bytes of the largest Policy or Service, which leaves room under gRPC's 4 MiB.
	MaxEntry = 3 << 20
	// ReportGap is the least time between two small reports.
	ReportGap = 100 * time.Millisecond
)

// ReportCost is the number of ReportGaps that a sidecar waits after a report of so many bytes.
func ReportCost(size int) int {
	return 1 + size/(16<<10)
}
