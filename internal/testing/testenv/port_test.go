package testenv

import (
	"context"
	"net"
	"os/exec"
	"sync"
	"testing"
)

func TestPortsAreFreeWhileOtherTestsStartPrograms(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var starting sync.WaitGroup
	defer starting.Wait()
	defer stop()
	for range 4 {
		starting.Go(func() {
			for ctx.Err() == nil {
				if err := exec.Command("true").Run(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	listen := func(when string, port int) {
		listener, err := net.Listen("tcp", loopback(port))
		must(t, err, "listen %s", when)
		must(t, listener.Close(), "close")
	}
	for range 300 {
		port := Port(t)
		listen("at first", port)
		AwaitPort(t, port)
		listen("again", port)
	}
}
