-- The ledger's own tables, for SQLite and PostgreSQL alike. Nothing in them is
-- unique by payment: a payment posted twice would show.

CREATE TABLE IF NOT EXISTS postings (
    payment text   NOT NULL,
    account text   NOT NULL,
    cents   bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS balances (
    account text   PRIMARY KEY,
    cents   bigint NOT NULL
);
