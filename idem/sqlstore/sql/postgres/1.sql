-- Format 1 on PostgreSQL. docs/sql.md describes the columns.
--
-- Rows that arrive together are updated together, so their pages are left half
-- empty: the new versions then fit beside the old and need no index entries.
-- Parcels are deleted within moments, which is not worth compressing for.
-- Keys and nonces come before the scope in their indexes, or a plan made on an
-- empty table might search by the scope alone.

CREATE TABLE IF NOT EXISTS {guards} (
    scope    bytea  PRIMARY KEY,
    store_id bigint NOT NULL,
    epoch    bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS {tokens} (
    purge_at bigint NOT NULL,
    id       bytea  PRIMARY KEY,
    record   bytea  NOT NULL
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX IF NOT EXISTS {prefix}tokens_purge ON {tokens} (purge_at);

CREATE TABLE IF NOT EXISTS {entities} (
    version        bigint NOT NULL,
    schema_version bigint NOT NULL,
    number         bigint NOT NULL,
    expires        bigint NOT NULL,
    fence          bigint NOT NULL,
    deadline       bigint NOT NULL,
    purge_at       bigint NOT NULL,
    scope          bytea  NOT NULL,
    entity_key     bytea  NOT NULL,
    body           bytea,
    PRIMARY KEY (entity_key, scope)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX IF NOT EXISTS {prefix}entities_number ON {entities} (number) WHERE number <> 0;

CREATE INDEX IF NOT EXISTS {prefix}entities_purge ON {entities} (purge_at) WHERE purge_at > 0;

CREATE TABLE IF NOT EXISTS {parcels} (
    nonce   bigint NOT NULL,
    part    bigint NOT NULL,
    due     bigint NOT NULL,
    created bigint NOT NULL,
    since   bigint NOT NULL,
    entries bigint NOT NULL,
    size    bigint NOT NULL,
    scope   bytea  NOT NULL,
    body    bytea  NOT NULL,
    PRIMARY KEY (nonce, scope, part)
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false);

ALTER TABLE {parcels} ALTER COLUMN body SET STORAGE EXTERNAL;

CREATE TABLE IF NOT EXISTS {timers} (
    due        bigint   NOT NULL,
    id         bigint   NOT NULL,
    parking    smallint NOT NULL,
    scope      bytea    NOT NULL,
    entity_key bytea    NOT NULL,
    name       bytea    NOT NULL,
    PRIMARY KEY (scope, due, id, entity_key)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE TABLE IF NOT EXISTS {registers} (
    group_name bytea NOT NULL,
    name       bytea NOT NULL,
    value      bytea NOT NULL,
    PRIMARY KEY (group_name, name)
);

INSERT INTO {format} (version) VALUES (1) ON CONFLICT DO NOTHING;
