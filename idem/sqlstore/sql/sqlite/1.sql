-- Format 1 on SQLite. docs/sql.md describes the columns.
--
-- Tokens and entities keep their rowid. Rows then lie in the order of their
-- arrival, and an update touches a few recent pages instead of one page a row.

CREATE TABLE IF NOT EXISTS {guards} (
    scope    BLOB    NOT NULL PRIMARY KEY,
    store_id INTEGER NOT NULL,
    epoch    INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS {tokens} (
    id       BLOB    NOT NULL PRIMARY KEY,
    purge_at INTEGER NOT NULL,
    record   BLOB    NOT NULL
);

CREATE INDEX IF NOT EXISTS {prefix}tokens_purge ON {tokens} (purge_at);

CREATE TABLE IF NOT EXISTS {entities} (
    scope          BLOB    NOT NULL,
    entity_key     BLOB    NOT NULL,
    version        INTEGER NOT NULL,
    schema_version INTEGER NOT NULL,
    number         INTEGER NOT NULL,
    expires        INTEGER NOT NULL,
    fence          INTEGER NOT NULL,
    deadline       INTEGER NOT NULL,
    purge_at       INTEGER NOT NULL,
    body           BLOB,
    PRIMARY KEY (scope, entity_key)
);

CREATE INDEX IF NOT EXISTS {prefix}entities_number ON {entities} (number) WHERE number <> 0;

CREATE INDEX IF NOT EXISTS {prefix}entities_purge ON {entities} (purge_at) WHERE purge_at > 0;

CREATE TABLE IF NOT EXISTS {parcels} (
    scope   BLOB    NOT NULL,
    nonce   INTEGER NOT NULL,
    part    INTEGER NOT NULL,
    due     INTEGER NOT NULL,
    created INTEGER NOT NULL,
    since   INTEGER NOT NULL,
    entries INTEGER NOT NULL,
    size    INTEGER NOT NULL,
    body    BLOB    NOT NULL,
    PRIMARY KEY (scope, nonce, part)
);

CREATE TABLE IF NOT EXISTS {timers} (
    scope      BLOB    NOT NULL,
    due        INTEGER NOT NULL,
    id         INTEGER NOT NULL,
    entity_key BLOB    NOT NULL,
    name       BLOB    NOT NULL,
    parking    INTEGER NOT NULL,
    PRIMARY KEY (scope, due, id, entity_key)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS {registers} (
    group_name BLOB NOT NULL,
    name       BLOB NOT NULL,
    value      BLOB NOT NULL,
    PRIMARY KEY (group_name, name)
);

INSERT INTO {format} (version) VALUES (1) ON CONFLICT DO NOTHING;
