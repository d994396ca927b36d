//go:build !linux

package capture

import (
	"errors"
	"net/netip"
)

var errNeedsLinux = errors.New("nftables capture needs Linux")

// Install fails: there is no nftables here.
func Install(Rules) error { return errNeedsLinux }

// Active reports false: there is no nftables here.
func Active(int) bool { return false }

// OriginalDestination fails: there is no nftables here.
func OriginalDestination(int, bool) (netip.AddrPort, error) { return netip.AddrPort{}, errNeedsLinux }
