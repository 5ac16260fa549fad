package idgen_test

import (
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/onceflow/onceflow/idgen"
)

func Example() {
	g, err := idgen.New(idgen.Config{Datacenter: new(1), Worker: new(7)})
	if err != nil {
		log.Fatal(err)
	}
	id, err := g.Next()
	if err != nil {
		log.Fatal(err)
	}
	parts := idgen.Layout{}.Split(id)
	fmt.Println("datacenter", parts.Datacenter, "worker", parts.Worker)
	// Output: datacenter 1 worker 7
}

func ExampleLayout_Split() {
	discord := idgen.Layout{Epoch: time.UnixMilli(1420070400000)}
	fmt.Printf("%+v\n", discord.Split(175928847299117063))
	// Output: {Time:2016-04-30 11:18:25.796 +0000 UTC Datacenter:1 Worker:0 Sequence:7}
}

// The IDs of one day, without a column for the time.
func ExampleLayout_Lowest() {
	day := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	from, _ := idgen.Layout{}.Lowest(day)
	to, _ := idgen.Layout{}.Lowest(day.AddDate(0, 0, 1))
	fmt.Printf("WHERE id >= %d AND id < %d\n", from, to)
	// Output: WHERE id >= 286286413824000000 AND id < 286648801689600000
}

func ExampleID_UnmarshalJSON() {
	var ids []idgen.ID
	if err := json.Unmarshal([]byte(`[286286413824000001, "286286413824000002"]`), &ids); err != nil {
		log.Fatal(err)
	}
	out, _ := json.Marshal(ids)
	fmt.Println(string(out))
	// Output: ["286286413824000001","286286413824000002"]
}
