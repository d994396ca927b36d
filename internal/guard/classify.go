package guard

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func classifyHTTP(failures *wire.Failures, status int) breaker.Outcome {
	return classify(inRanges(failures.GetIgnoredHttpStatuses(), status), inRanges(failures.GetHttpStatuses(), status))
}

func classifyGRPC(failures *wire.Failures, code uint32) breaker.Outcome {
	return classify(slices.Contains(failures.GetIgnoredGrpcCodes(), code), slices.Contains(failures.GetGrpcCodes(), code))
}

func classify(ignored, failed bool) breaker.Outcome {
	switch {
	case ignored:
		return breaker.Ignored
	case failed:
		return breaker.Failure
	default:
		return breaker.Success
	}
}

func inRanges(ranges []*wire.StatusRange, status int) bool {
	for _, r := range ranges {
		if int(r.GetFirst()) <= status && status <= int(r.GetLast()) {
			return true
		}
	}
	return false
}

// retryAfter reads an answer's Retry-After, as seconds or as a date, if the policy honors it.
func (c *Call) retryAfter(headers Headers) time.Duration {
	if !c.rules.GetBreaker().GetHonorRetryAfter() {
		return 0
	}
	value := headerValue(headers, "Retry-After")
	if seconds, err := strconv.ParseInt(value, 10, 64); err == nil {
		return time.Duration(max(0, min(seconds, 1<<31))) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(0, at.Sub(c.guard.clock.Wall()))
	}
	return 0
}
