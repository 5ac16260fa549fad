package traffic

import (
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

func TestTheAuditImportsNothingOfTheApplication(t *testing.T) {
	files, _ := filepath.Glob("*.go")
	for _, name := range files {
		// These two make the traffic and wait for the workers, and judge nothing.
		if name == "traffic.go" || name == "watch.go" || strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		for _, spec := range file.Imports {
			if path := spec.Path.Value; strings.Contains(path, "/cmd/orderworker/internal/order") || strings.Contains(path, "/cmd/orderworker/internal/payment") {
				t.Errorf("%s imports %s", name, path)
			}
		}
	}
}

// Were the two readers to differ, a good run would fail its audit.
func TestTheAuditAndTheApplicationReadEventsAlike(t *testing.T) {
	var texts []string
	for _, message := range Encode(Generate(1, 100)) {
		texts = append(texts, string(message))
	}
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	values := []string{
		`7`, `-7`, `-0`, `0`, `7.0`, `1e3`, `9223372036854775807`, `9223372036854775808`, strings.Repeat("9", 257),
		`""`, `"7"`, `"eur"`, `"\u0065"`, `"\ud800"`, "\"\xff\"", `"\ufffd"`, `"order.shipped"`, `"payment.refunded"`,
		`"order.amended"`, `"payment.pending"`, `"payment.released"`, `"payment.increased"`, `"refund.pending"`, `"refund.failed"`,
		`"refund.reversed"`, `"refund.completed"`, `"dispute.opened"`, `"dispute.lost"`, `"dispute.won"`,
		`"` + strings.Repeat("x", 256) + `"`, `"` + strings.Repeat("é", 129) + `"`, `null`, `true`, `{"id":1,"id":2}`, nested(255), nested(256),
	}
	const whole = `{"id":"e", "type":"payment.succeeded","order_id":7,"payment_id":"p","refund_id":"r","amount":7,"currency":"Eur","x":0,` +
		`"amendment_id":1,"capture_id":2,"dispute_id":3}`
	for _, name := range []string{"id", "type", "order_id", "payment_id", "refund_id", "amount", "currency", "x"} {
		without := strings.Replace(whole, `"`+name+`"`, `"`+strings.ToUpper(name)+`"`, 1)
		for _, value := range values {
			member := `{"` + name + `" : ` + value + ` ,`
			texts = append(texts, member+whole[1:], member+without[1:])
		}
	}
	for at := range len(whole) {
		for _, c := range []string{"", `"`, `\`, "{", "}", "[", ",", ":", "0", "-", " ", "\xff"} {
			texts = append(texts, whole[:at]+c+whole[at+1:])
		}
	}
	texts = append(texts, "", "null", "[]", "\ufeff"+whole+"\r\n", whole+"{}", whole+"x", strings.Replace(whole, `"id"`, `"i\u0064"`, 1))

	for _, text := range texts {
		want, err := order.ParseEvent([]byte(text))
		if got, ok := readEvent([]byte(text)); ok != (err == nil) || got != Event(want) {
			t.Errorf("%.150s\nthe audit reads %.80v, %v\nthe application %.80v, %v", text, got, ok, want, err)
		}
	}
}
