// Package admin is what an operator can ask of a consumer or a producer and do to it, from any process that can
// reach its NATS and its store, beside running workers and without the consumer's code. The
// onceflow command and its web page are built on this package alone.
//
// Look a consumer up by its name, and call its methods:
//
//	orders, err := admin.New(js, store).Consumer(ctx, "orders")
//	if err != nil {
//		return err
//	}
//	chosen, err := orders.Select(ctx, admin.Filter{Error: "timeout", SkipReusedIDs: true})
//	if err != nil {
//		return err
//	}
//	log.Printf("redriving %d dead letters", chosen.Count)
//	tally, err := chosen.Redrive(ctx, admin.Pace{Rate: 100})
//
// The methods by task:
//
//   - To see how things stand: [Consumer.Status], [Producer.Status], [Admin.Doctor].
//   - To list entities: [Consumer.Keys].
//   - To see what happened to a key: [Consumer.Explain], [Consumer.Follow], [Consumer.Diagram].
//   - To learn whether the store can be believed: [Consumer.CheckStore].
//   - To change or remove an entity: [Consumer.Repair], [Consumer.Erase], [Consumer.Lift].
//   - To deal with dead letters: [Consumer.Causes], [Consumer.Letters], [Consumer.Select].
//   - To deal with emitted messages that cannot be published: [Consumer.Outbox], [Producer.Outbox].
//   - To stop and go on: [Consumer.Pause], [Consumer.Resume].
//   - To mend a loss: [Consumer.PlanRecovery], [Consumer.Recover], [Consumer.AcceptLoss].
//   - To change stores: [Consumer.Copy], [Consumer.Export], [Admin.Import].
//
// A list that can be long is an iterator, which ends after it has yielded an error. Keys, ids and
// errors are returned as they were stored, so escape them for a terminal or for HTML.
//
// The JSON form of these types is the output of onceflow --json. Structs may gain fields, and their
// JSON may gain names; nothing is removed or renamed. Text that is meant for people may change.
package admin
