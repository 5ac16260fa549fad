package redisstore_test

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/idem/redisstore"
)

func ExampleNew() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()

	store, err := redisstore.New(context.Background(), rdb, redisstore.Config{})
	if err != nil {
		fmt.Println(err)
		return
	}
	_ = store // for consumer.New or idem.Do
}

// A wrong setting is refused before the server is asked anything.
func ExampleConfig() {
	rdb := redis.NewClient(&redis.Options{})
	defer rdb.Close()

	_, err := redisstore.New(context.Background(), rdb, redisstore.Config{Prefix: "{shop}:", WaitReplicas: 1})
	fmt.Println(err)
	// Output: redisstore: Config.Prefix "{shop}:" has a brace, which would change its keys' slots
}
