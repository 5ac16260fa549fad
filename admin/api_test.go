package admin

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/testing/rig"
)

// Whatever a caller can reach from Admin is promised for ever, so it must be able to name it.
func TestNoInternalTypeCanBeReached(t *testing.T) {
	const module = "github.com/onceflow/onceflow/"
	seen := map[reflect.Type]bool{}
	var walk func(path string, typ reflect.Type)
	walk = func(path string, typ reflect.Type) {
		pkg := typ.PkgPath()
		switch {
		case seen[typ], pkg != "" && !strings.HasPrefix(pkg, module) && pkg != "iter":
			return
		case strings.HasPrefix(pkg, module+"internal/"):
			t.Errorf("%s shows the internal type %v", path, typ)
			return
		case pkg != module+"admin" && strings.HasPrefix(pkg, module):
			return
		}
		seen[typ] = true
		for method := range typ.Methods() {
			walk(path+"."+method.Name, method.Type)
		}
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map, reflect.Chan:
			walk(path, typ.Elem())
		case reflect.Func:
			for in := range typ.Ins() {
				walk(path, in)
			}
			for out := range typ.Outs() {
				walk(path, out)
			}
		case reflect.Struct:
			walk(path, reflect.PointerTo(typ))
			for _, field := range reflect.VisibleFields(typ) {
				if field.IsExported() {
					walk(path+"."+field.Name, field.Type)
				}
			}
		}
	}
	walk("Admin", reflect.TypeFor[Admin]())
	if !seen[reflect.TypeFor[KeySample]()] || !seen[reflect.TypeFor[Tally]()] {
		t.Error("the walk has missed types")
	}
	if typ := reflect.TypeFor[*servers](); typ.NumMethod() > 0 {
		t.Errorf("Admin and Consumer both show %s", typ.Method(0).Name)
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	c, ctx := &Consumer{name: rig.Name}, t.Context()
	_, selected := c.Select(ctx, Filter{Limit: -1})
	_, grouped := c.Causes(ctx, Filter{Limit: -2})
	for want, err := range map[string]error{
		"limit -1 is negative": selected,
		"limit -2 is negative": grouped,
		"-1s is negative":      c.Pause(ctx, -time.Second),
		"neither MuteEmits":    c.Recover(ctx, ""),
		"Loss has returned":    c.AcceptLoss(ctx, Loss{StoreLost: true}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
