package redisstore

import (
	"embed"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// The first line of a script. With either, a replica refuses it, so that even
// reads come from a master.
const (
	// grows makes a full server refuse the script before its first write.
	grows = "#!lua\n"
	// evenIfFull is for scripts that a worker needs to empty a full server.
	evenIfFull = "#!lua flags=allow-oom\n"
)

var (
	claimScript     = newScript(grows, "token", "table", "packed", "counter", "claim").durably()
	commitScript    = newScript(grows, "token", "table", "packed", "entity", "parcel", "commands", "entries", "counter", "commit").durably()
	refuseScript    = newScript(evenIfFull, "token", "refuse").durably()
	renewScript     = newScript(evenIfFull, "token", "renew").durably()
	forgiveScript   = newScript(evenIfFull, "token", "forgive").durably()
	peekScript      = newScript(evenIfFull, "token", "table", "packed", "peek").durably()
	byIDScript      = newScript(evenIfFull, "token", "table", "packed", "byid").durably()
	keyOfScript     = newScript(evenIfFull, "table", "keyof")
	walkScript      = newScript(evenIfFull, "table", "walk").durably()
	tidyScript      = newScript(evenIfFull, "token", "table", "packed", "entity", "tidy")
	getScript       = newScript(evenIfFull, "get")
	bindScript      = newScript(evenIfFull, "bind").durably()
	epochScript     = newScript(evenIfFull, "epoch").durably()
	admitScript     = newScript(evenIfFull, "admit").durably()
	verifyScript    = newScript(evenIfFull, "verify")
	registersScript = newScript(evenIfFull, "registers")
	swapScript      = newScript(evenIfFull, "swap").durably()
	openScript      = newScript(evenIfFull, "open")
	sizesScript     = newScript(evenIfFull, "sizes")
	sweepScript     = newScript(evenIfFull, "parcel", "sweep").durably()
	parcelsScript   = newScript(evenIfFull, "parcel", "parcels").durably()
	requeueScript   = newScript(evenIfFull, "parcel", "requeue").durably()
	overdueScript   = newScript(evenIfFull, "parcel", "overdue")
	clearScript     = newScript(evenIfFull, "commands", "apply")
	timersScript    = newScript(evenIfFull, "timers").durably()
	anyTimerScript  = newScript(evenIfFull, "timers")
	rebindScript    = newScript(evenIfFull, "rebind").durably()
	countScript     = newScript(evenIfFull, "counter", "count").durably()
	countsScript    = newScript(evenIfFull, "counts")
	setCountsScript = newScript(evenIfFull, "commands", "apply").durably()
	restoreScript   = newScript(grows, "token", "table", "packed", "entity", "parcel", "commands", "restore").durably()
	scanScript      = newScript(evenIfFull, "scan")
	valuesScript    = newScript(evenIfFull, "values").durably()
	anyValuesScript = newScript(evenIfFull, "values")
	pageScript      = newScript(evenIfFull, "page").durably()
	anyPageScript   = newScript(evenIfFull, "page")
	termsScript     = newScript(evenIfFull, "table", "terms")
	amendScript     = newScript(grows, "token", "table", "packed", "entity", "commands", "entries", "amend").durably()
	positionScript  = newScript(grows, "position")
	noncesScript    = newScript(evenIfFull, "nonces")
	pickScript      = newScript(evenIfFull, "parcel", "pick").durably()
)

// scriptCommands are all the commands that a worker's scripts run, each with the fewest
// arguments that it takes. The counts must be right: asked whether a user may run
// a command that lacks an argument, Valkey 9.1 crashes.
var scriptCommands = map[string]int{
	"del": 1, "get": 1, "hdel": 2, "hget": 2, "hgetall": 1, "hmget": 2, "hset": 3, "mget": 1, "mset": 2, "msetnx": 2,
	"pexpireat": 2, "pexpiretime": 1, "set": 2, "time": 0, "zadd": 3, "zcount": 3, "zrange": 3, "zrem": 2,
}

// comments and indents are left out of a script, since the server keeps its source in memory.
var comments = regexp.MustCompile(`(?m)^ *(--.*)?`)

type script struct {
	name, source, hash string
	durable            bool // its answer waits for the durability setting
}

// newScript joins the prelude and the named files. The last is the script's own.
func newScript(shebang string, files ...string) *script {
	var source strings.Builder
	source.WriteString(shebang)
	for _, name := range append([]string{"prelude"}, files...) {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the files are embedded
		}
		source.Write(comments.ReplaceAll(text, nil))
	}
	return &script{name: files[len(files)-1], source: source.String(), hash: redis.NewScript(source.String()).Hash()}
}

func (s *script) durably() *script {
	s.durable = true
	return s
}
