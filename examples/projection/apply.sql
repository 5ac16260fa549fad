-- Adds $2 cents to account $1, and returns the new balance. Neither repeating this
-- nor reordering it is harmless: the lowest balance depends on the order.
INSERT INTO accounts_vN (account, movements, balance, lowest) VALUES ($1, 1, $2, $2)
ON CONFLICT (account) DO UPDATE
SET movements = movements + 1, balance = balance + $2, lowest = min(lowest, balance + $2)
RETURNING balance
