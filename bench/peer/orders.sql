-- The orders of the peers on PostgreSQL.
CREATE TABLE IF NOT EXISTS orders (
  id       text PRIMARY KEY,
  state    text NOT NULL,
  version  integer NOT NULL,
  amount   bigint NOT NULL,
  currency text NOT NULL
)
