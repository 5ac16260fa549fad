package deploy_test

import (
	"bytes"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/order"
	"github.com/onceflow/onceflow/internal/shop"
	"github.com/onceflow/onceflow/internal/testenv"
)

// The workers get their containers' command and environment, with only the
// addresses changed, and are used as the top of the Compose file says.
func TestWorkers(t *testing.T) {
	all := services(t)
	natsURL, _ := startNATS(t, all["nats"])
	redisAddr := startRedis(t, all["redis"])
	program := testenv.Build(t, "github.com/onceflow/onceflow/cmd/orderworker")

	container := func(name string) (run func(stdin []byte, args ...string) *testenv.Process, health string) {
		addr := "127.0.0.1:" + strconv.Itoa(testenv.Port(t))
		local := strings.NewReplacer("nats://nats:4222", natsURL, "redis:6379", redisAddr, "0.0.0.0:8080", addr, "127.0.0.1:8080", addr)
		var env []string
		for variable, value := range all[name].Environment {
			if local.Replace(value) == value && strings.Contains(value, ":") {
				t.Fatalf("%s=%s is an address that this test does not stand in for", variable, value)
			}
			env = append(env, variable+"="+local.Replace(value))
		}
		probe := all[name].Healthcheck.Test
		return func(stdin []byte, args ...string) *testenv.Process {
			cmd := exec.Command(program, args...)
			cmd.Env, cmd.Dir, cmd.Stdin = env, t.TempDir(), bytes.NewReader(stdin)
			return testenv.StartCmd(t, cmd)
		}, local.Replace(probe[len(probe)-1])
	}

	var workers []*testenv.Process
	for _, name := range []string{"worker-1", "worker-2"} {
		run, health := container(name)
		workers = append(workers, run(nil, all[name].Command[1:]...))
		testenv.Eventually(t, name+" to be healthy", func() bool {
			resp, err := http.Get(health)
			return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
		})
	}

	run, _ := container("worker-1")
	traffic := bytes.Join(shop.Encode(shop.Disturb(1, shop.Generate(1, 100), 50)), []byte("\n"))
	if run(traffic, "send", "-").Wait() != 0 {
		t.Fatal("send failed")
	}
	nc, err := nats.Connect(natsURL)
	check(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	check(t, err)
	streams, report, err := shop.Watch{Quiet: time.Second, Patience: testenv.Patience}.Await(t.Context(), js)
	check(t, err)
	check(t, report.Err())
	if report.ByType[order.OrderConfirmed] != 100 {
		t.Fatalf("got %+v", report)
	}
	first := streams.Notifications[0]
	if show := run(nil, "show", first.Ref); show.Wait() != 0 || !strings.Contains(show.Stdout(), first.OrderID) {
		t.Errorf("show does not find %s by its reference", first.OrderID)
	}
	for _, worker := range workers {
		worker.Signal(syscall.SIGTERM)
		if code := worker.Wait(); code != 0 {
			t.Errorf("a worker exits %d", code)
		}
	}
}
