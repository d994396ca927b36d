package capture

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// OriginalDestination returns the address that the app dialled, given the accepted socket and
// whether that is an IPv6 one. A connection that was not redirected gives the listener's own
// address, or an error if the kernel tracks no connections in this pod.
func OriginalDestination(fd int, ipv6 bool) (netip.AddrPort, error) {
	level := unix.SOL_IP
	if ipv6 {
		level = unix.SOL_IPV6 // IP6T_SO_ORIGINAL_DST has the same number as SO_ORIGINAL_DST
	}
	var sockaddr [unix.SizeofSockaddrInet6]byte
	size := uint32(len(sockaddr))
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), unix.SO_ORIGINAL_DST,
		uintptr(unsafe.Pointer(&sockaddr)), uintptr(unsafe.Pointer(&size)), 0) //nolint:gosec // x/sys has no wrapper for this option
	if errno != 0 {
		return netip.AddrPort{}, errno
	}
	port := binary.BigEndian.Uint16(sockaddr[2:4])
	if ipv6 {
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(sockaddr[8:24])), port), nil
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:8])), port), nil
}

// Active reports whether rules that lead to proxyPort are in force. Reading them would take
// NET_ADMIN, so it tries one: a listener on 127.0.0.1 can be reached at the marker address only
// through the rules. Nothing leaves the pod, and the proxy sees no connection.
func Active(proxyPort int) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return false
	}
	defer listener.Close()
	target := netip.AddrPortFrom(marker(uint16(proxyPort)), netip.MustParseAddrPort(listener.Addr().String()).Port())
	conn, err := new(net.Dialer).DialContext(ctx, "tcp4", target.String())
	if err != nil {
		return false
	}
	conn.Close()
	return true
}

// marker is a loopback address that spells the proxy's port. The rules translate it to 127.0.0.1.
func marker(proxyPort uint16) netip.Addr {
	return netip.AddrFrom4([4]byte{127, 251, byte(proxyPort >> 8), byte(proxyPort)})
}
