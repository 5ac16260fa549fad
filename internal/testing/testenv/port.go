package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"testing"
)

// Port reserves a loopback TCP port until the test ends, so that a server can
// be restarted on it.
//
// The port lies below the kernel's ephemeral range, where no outgoing
// connection can take it. Holding the UDP port of the same number keeps other
// test processes away, and needs no cleaning up after a crash.
func Port(t testing.TB) int {
	t.Helper()
	var err error
	for range 1000 {
		port := 12000 + rand.IntN(20000)
		var reservation net.PacketConn
		if reservation, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		if err = probe(port); err != nil {
			_ = reservation.Close()
			continue
		}
		t.Cleanup(func() { _ = reservation.Close() })
		return port
	}
	t.Fatalf("no free loopback port: %v", err)
	return 0
}

// AwaitPort waits until a port that this process has closed can be listened on
// again. A program that another test is starting has a copy of every socket
// between its fork and its exec.
func AwaitPort(t testing.TB, port int) {
	t.Helper()
	Eventually(t, loopback(port)+" to be free", func() bool { return probe(port) == nil })
}

// probe fails if something listens on the port. It only binds, since a copy of
// a socket that has not listened is in no listener's way.
func probe(port int) error {
	syscall.ForkLock.RLock() // or a program would inherit the socket
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Close(socket) }()
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return err
	}
	return syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
