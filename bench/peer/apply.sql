-- Reads and writes an order in one statement, the cheapest way there is.
-- $1 order id, $2 new state, $3 amount, $4 currency. Answers the new version.
INSERT INTO orders VALUES ($1, $2, 1, $3, $4)
ON CONFLICT (id) DO UPDATE SET state = excluded.state, version = orders.version + 1
RETURNING version
