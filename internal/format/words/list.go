package words

// list has the words that take one byte: those that states, events, subjects and timers are often
// named with. A word's place is its code, so the list must never change.
var list = [128]string{
	"accepted", "account", "active", "added", "applied", "approved", "assigned", "authorized",
	"awaiting", "billing", "blocked", "booked", "booking", "canceled", "cancelled", "captured",
	"card", "cart", "changed", "charge", "charged", "checkout", "claim", "closed",
	"commands", "completed", "confirmed", "created", "credit", "customer", "debit", "declined",
	"deleted", "delivered", "delivery", "deposit", "device", "dispute", "document", "done",
	"draft", "due", "email", "emit", "ended", "error", "event", "events",
	"evt", "expired", "expiry", "failed", "finished", "fulfilled", "held", "initiated",
	"inventory", "invoice", "issued", "item", "job", "loan", "message", "new",
	"notification", "notifications", "onceflow", "open", "opened", "order", "orders", "overdue",
	"paid", "parking", "paused", "pay", "payment", "payments", "payout", "pending",
	"placed", "processed", "processing", "product", "published", "queued", "ready", "received",
	"refund", "refunded", "registered", "rejected", "released", "reminder", "removed", "renewed",
	"repair", "request", "requested", "reservation", "reserved", "resolved", "retry", "returned",
	"review", "running", "scheduled", "sent", "settled", "shipment", "shipped", "started",
	"status", "stock", "submitted", "subscription", "succeeded", "suspended", "task", "ticket",
	"timeout", "transaction", "transfer", "unpaid", "updated", "user", "verified", "waiting",
}
