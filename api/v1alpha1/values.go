package v1alpha1

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// Durations and times are strings that are parsed on use. With metav1's types, one stored value that Go cannot
// parse would fail the decoding of a whole list, and so stall every other policy.

// Duration is a span of time such as 250ms, 30s or 1h30m.
//
// +kubebuilder:validation:MaxLength=24
// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) <= duration('168h')",message="must be a duration from 0s to 168h in the units ms, s, m and h, such as 250ms, 30s or 1h30m"
type Duration string

// Parse returns the duration. It fails only for a value that the API server would refuse.
func (d Duration) Parse() (time.Duration, error) {
	parsed, err := time.ParseDuration(string(d))
	if err != nil || parsed < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 30s", string(d))
	}
	return parsed, nil
}

// Timestamp is a moment in the form of RFC 3339.
//
// +kubebuilder:validation:MaxLength=35
// +kubebuilder:validation:XValidation:rule="self.matches('^2[0-9]{3}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?(Z|[-+][01][0-9]:[0-5][0-9])$') && timestamp(self) > timestamp('1999-01-01T00:00:00Z')",message="must be a date and time with a zone, such as 2030-01-31T18:00:00Z or 2030-01-31T19:00:00+01:00"
type Timestamp string

// NewTimestamp returns t in UTC, to the second.
func NewTimestamp(t time.Time) Timestamp {
	return Timestamp(t.UTC().Format(time.RFC3339))
}

// Parse returns the moment. It fails only for a value that the API server would refuse.
func (t Timestamp) Parse() (time.Time, error) {
	parsed, err := time.Parse(time.RFC3339, string(t))
	if err != nil {
		return time.Time{}, fmt.Errorf("%q is not a time such as 2030-01-31T18:00:00Z", string(t))
	}
	return parsed, nil
}

// Kubernetes 1.29 prices a CEL rule on an int-or-string as if the string filled a whole request, which rules out
// matches() and even type(self) == int inside routes. So the pattern below is the exact check, and the rule
// explains the usual mistakes.

// HTTPStatuses lists statuses, such as 429, and ranges, such as "500-599".
//
// +listType=atomic
// +kubebuilder:validation:MaxItems=32
// +kubebuilder:validation:items:XIntOrString
// +kubebuilder:validation:items:MaxLength=16
// +kubebuilder:validation:items:Pattern=`^[1-5][0-9][0-9](-[1-5][0-9][0-9])?$`
// +kubebuilder:validation:items:XValidation:rule="type(self) in [int] ? self >= 100 && self <= 599 : size(self) in [3, 7] && self >= '100' && self < '6' && !self.endsWith('x') && !self.endsWith('X')",message="must be a status from 100 to 599, such as 429, or a range, such as 500-599"
type HTTPStatuses []intstr.IntOrString

// ParseStatusRange returns the lowest and highest status of one item of HTTPStatuses. A range may name its ends in
// either order. It fails only for a value that the API server would refuse.
func ParseStatusRange(item intstr.IntOrString) (first, last uint32, err error) {
	from, to, isRange := strings.Cut(item.String(), "-")
	if !isRange {
		to = from
	}
	a, errA := strconv.ParseUint(from, 10, 32)
	b, errB := strconv.ParseUint(to, 10, 32)
	if errA != nil || errB != nil || min(a, b) < 100 || max(a, b) > 599 {
		return 0, 0, fmt.Errorf("%q is not a status such as 429 or a range such as 500-599", item.String())
	}
	return uint32(min(a, b)), uint32(max(a, b)), nil
}

// GRPCCode is the name of a gRPC status code.
//
// +kubebuilder:validation:Enum=OK;CANCELLED;UNKNOWN;INVALID_ARGUMENT;DEADLINE_EXCEEDED;NOT_FOUND;ALREADY_EXISTS;PERMISSION_DENIED;RESOURCE_EXHAUSTED;FAILED_PRECONDITION;ABORTED;OUT_OF_RANGE;UNIMPLEMENTED;INTERNAL;UNAVAILABLE;DATA_LOSS;UNAUTHENTICATED
type GRPCCode string

// grpcCodes is indexed by a code's number.
var grpcCodes = []GRPCCode{
	"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
	"PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED",
	"INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
}

// Parse returns the code's number. It fails only for a value that the API server would refuse.
func (c GRPCCode) Parse() (uint32, error) {
	number := slices.Index(grpcCodes, c)
	if number < 0 {
		return 0, fmt.Errorf("%q is not a gRPC code such as UNAVAILABLE", string(c))
	}
	return uint32(number), nil
}

// Method is an HTTP method.
//
// +kubebuilder:validation:Enum=GET;HEAD;POST;PUT;PATCH;DELETE;OPTIONS;TRACE;QUERY
type Method string

// Methods lists HTTP methods.
//
// +listType=atomic
// +kubebuilder:validation:MaxItems=9
type Methods []Method

// HeaderName is the name of an HTTP header, in any letter case.
//
// +kubebuilder:validation:MaxLength=64
// +kubebuilder:validation:XValidation:rule="self.matches('^[-A-Za-z0-9_.]+$')",message="must be a header's name alone, such as Idempotency-Key"
type HeaderName string

// HeaderValue is the value of an HTTP header.
//
// +kubebuilder:validation:MaxLength=1024
// +kubebuilder:validation:XValidation:rule="!self.matches('[[:cntrl:]]|^ | $')",message="must be one line, with no control character and no space at either end"
type HeaderValue string
