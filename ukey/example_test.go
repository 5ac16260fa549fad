package ukey_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/onceflow/onceflow/ukey"
)

func ExampleNewPlain() {
	codec, err := ukey.NewPlain(ukey.PlainConfig{})
	if err != nil {
		log.Fatal(err)
	}
	key, _ := codec.Encode(42, 1001)
	numbers, _ := codec.Decode(key)
	fmt.Println(key, numbers)

	_, err = codec.Decode("4oZMbgcWl")
	fmt.Println(errors.Is(err, ukey.ErrInvalid), err)
	// Output:
	// Gg904E [42 1001]
	// true ukey: invalid key: the length of segment 2 overruns the key
}

// A link that carries a campaign and a role. Its holder can neither read them nor
// turn a guest's link into a host's.
func Example_campaignLink() {
	const guest, host = 1, 2
	links, err := ukey.NewSealed(ukey.SealedConfig{
		Secrets: [][]byte{[]byte("read this from the environment")},
		Purpose: "campaign",
		Widths:  ukey.Widths{24, 4}, // campaign, role
		Length:  12,
	})
	if err != nil {
		log.Fatal(err)
	}
	key, _ := links.Encode(2026, host)
	fmt.Println("https://example.com/c/" + key)

	fields, _ := links.Decode(key)
	fmt.Println("campaign", fields[0], "guest", fields[1] == guest)

	_, err = links.Decode(key[:11] + "K")
	fmt.Println(err)
	// Output:
	// https://example.com/c/0aZIgvsmRufJ
	// campaign 2026 guest false
	// ukey: invalid key: it was not sealed with these secrets for this purpose
}

func ExampleNewSealed_rotation() {
	cfg := ukey.SealedConfig{Secrets: [][]byte{[]byte("read this from the environment")}, Purpose: "order", Length: 12}
	before, err := ukey.NewSealed(cfg)
	if err != nil {
		log.Fatal(err)
	}
	printed, _ := before.Encode(286286413824000001)

	cfg.Secrets, cfg.Active = append(cfg.Secrets, []byte("and this is the one after it")), 1
	after, err := ukey.NewSealed(cfg)
	if err != nil {
		log.Fatal(err)
	}
	fresh, _ := after.Encode(286286413824000001)
	numbers, _ := after.Decode(printed)
	fmt.Println(printed, fresh, numbers)
	// Output: 0ZZYpKUglYE1 ajNUfEN97rHW [286286413824000001]
}

// Five fields in two segments.
func ExampleWidths() {
	codec, _ := ukey.NewPlain(ukey.PlainConfig{})
	ticket := ukey.Widths{12, 4, 5, 8} // year, month, day, seat
	segment, _ := ticket.Pack(2026, 3, 14, 200)
	key, _ := codec.Encode(segment, 42)

	segments, _ := codec.Decode(key)
	fields, _ := ticket.Unpack(segments[0])
	fmt.Println(key, fields, segments[1])
	// Output: hYly8G0kU [2026 3 14 200] 42
}
