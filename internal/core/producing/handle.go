package producing

// Handle hides a Producer inside producer.Producer, which embeds it. Its one method is unexported,
// so only this module can put one in or take it out.
type Handle struct{ producer *Producer }

func (h *Handle) self() *Handle { return h }

// Holder is a pointer to a struct that embeds Handle.
type Holder interface{ self() *Handle }

// Attach puts a Producer into a holder.
func Attach(h Holder, p *Producer) { h.self().producer = p }

// Of returns what Attach was given.
func Of(h Holder) *Producer { return h.self().producer }
