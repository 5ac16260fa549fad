package storetest

import (
	"strconv"
	"strings"
	"time"
)

func (e *env) swap(group, name string, prev, next []byte) bool {
	e.Helper()
	ok, err := e.b.Swap(e.Context(), group, name, prev, next)
	e.must(err)
	return ok
}

func (e *env) registers(group string, names ...string) map[string]string {
	e.Helper()
	values, _, err := e.b.Registers(e.Context(), group, names...)
	e.must(err)
	text := map[string]string{}
	for name, value := range values {
		text[name] = string(value)
	}
	return text
}

var registerCases = []testCase{
	{"compare and swap", func(e *env) {
		a, b, c := []byte("a"), []byte("a\x00"), []byte("A")
		for i, step := range []struct {
			prev, next []byte
			ok         bool
			holds      []byte
		}{
			{a, b, false, nil},
			{nil, nil, true, nil},
			{nil, a, true, a},
			{nil, a, true, a}, // a repeat
			{nil, b, false, a},
			{c, b, false, a},
			{a, a, true, a},
			{a, b, true, b},
			{a, b, true, b},
			{c, b, true, b},
			{a, nil, false, b},
			{nil, nil, false, b},
			{b, nil, true, nil},
			{b, nil, true, nil},
			{nil, c, true, c},
		} {
			what := "step " + strconv.Itoa(i)
			equal(e, what, e.swap(e.scope.Name, "r", step.prev, step.next), step.ok)
			want := map[string]string{}
			if step.holds != nil {
				want["r"] = string(step.holds)
			}
			equal(e, what, e.registers(e.scope.Name), want)
		}
	}},

	{"names and groups compare exactly", func(e *env) {
		longest := strings.Repeat("n", 254)
		want := map[string]string{}
		for _, name := range append([]string{longest + "a", longest + "b"}, awkward...) {
			group := e.scope.Name + name[max(0, len(name)+len(e.scope.Name)-255):]
			e.check(e.swap(e.scope.Name, name, nil, []byte(name)), "register %q exists already", name)
			e.check(e.swap(group, "r", nil, []byte(name)), "group %q exists already", group)
			equal(e, "group", e.registers(group), map[string]string{"r": name})
			want[name] = name
		}
		equal(e, "all", e.registers(e.scope.Name), want)
		equal(e, "some", e.registers(e.scope.Name, "A", "absent", "\x00"), map[string]string{"A": "A", "\x00": "\x00"})
		equal(e, "many", e.registers(e.scope.Name, append(names("absent", 1024), "a")...), map[string]string{"a": "a"})
	}},

	{"a large value", func(e *env) {
		value := noise(256 << 10)
		e.check(e.swap(e.scope.Name, "r", nil, value), "the first swap failed")
		e.check(e.registers(e.scope.Name)["r"] == string(value), "the value came back changed")
		e.check(!e.swap(e.scope.Name, "r", value[:len(value)-1], nil), "a prefix of the value matched")
		e.check(e.swap(e.scope.Name, "r", value, nil), "the value did not match")
	}},

	{"the clock is near ours", func(e *env) {
		e.check(time.Since(e.now()).Abs() < 10*time.Minute, "the store's time is %v", e.now())
	}},

	{"one racing swap wins", func(e *env) {
		var prev []byte
		for round := range 10 {
			won := make([]bool, 6)
			value := func(i int) []byte { return []byte{byte(round), byte(i)} }
			e.race(len(won), func(i int) (err error) {
				won[i], err = e.b.Swap(e.Context(), e.scope.Name, "r", prev, value(i))
				return err
			})
			prev = []byte(e.registers(e.scope.Name)["r"])
			for i := range won {
				equal(e, "won", won[i], string(prev) == string(value(i)))
			}
			equal(e, "the round of the stored value", int(prev[0]), round)
		}
	}},
}
