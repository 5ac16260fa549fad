-- PostgreSQL's own statements; shared.sql explains the notation. A batch travels
-- as arrays. Rows are found by one index probe each, in the order of the array,
-- and are then updated by ctid, which cannot change while they are locked.

-- name: now
floor(date_part('epoch', statement_timestamp()) * 1000)::bigint

-- name: in_list
= ANY (?::bigint[])

-- name: for_update
FOR UPDATE

-- name: skip_locked
FOR UPDATE SKIP LOCKED

-- name: or_nothing
ON CONFLICT DO NOTHING

-- name: plan_by_index
-- Opens every transaction. A plan is cached for the life of a connection, and
-- one made while a table was empty would go on scanning all of it. These leave
-- the planner only the indexes, so the first plan is right at any size. Bitmap
-- scans would also visit deleted rows again and again until a vacuum.
SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
SET LOCAL plan_cache_mode = force_generic_plan;

-- name: lend
-- Opens a handler's transaction. The cursor is closed by whatever ends that, which
-- lets reclaim tell; a savepoint would too, at the price of a subtransaction.
DECLARE onceflow CURSOR FOR SELECT;
SELECT set_config('onceflow.search_path', current_setting('search_path'), true),
    set_config('onceflow.role', current_setting('role'), true);

-- name: reclaim
-- Checks the handler's deferred constraints under its own settings, and then undoes
-- those that would hide the store's tables.
CLOSE onceflow; SET CONSTRAINTS ALL IMMEDIATE;
SELECT set_config('search_path', current_setting('onceflow.search_path'), true),
    set_config('role', current_setting('onceflow.role'), true);

-- name: find_schema
-- name -> 1
SELECT 1 FROM pg_namespace WHERE nspname = convert_from(?, 'UTF8');

-- name: settings
-- -> name, value
SELECT name, setting FROM pg_settings
WHERE name IN ('fsync', 'synchronous_commit', 'full_page_writes', 'autovacuum') ORDER BY name;

-- name: load
-- ids, 1 for bodies, keys, scope, scope -> kind, index in the array from 1, ctid,
-- bytes, seven integers. The kinds come in this order:
--   1, a token:   its record, and the purge time last
--   2, an entity: its body, and its integers
--   3, the guard: now (once all locks are held), store id, epoch
SELECT 1, u.i, t.ctid::text, t.record, 0::bigint, 0::bigint, 0::bigint, 0::bigint, 0::bigint, 0::bigint, t.purge_at
FROM unnest(?::bytea[]) WITH ORDINALITY u (id, i),
    LATERAL (SELECT ctid, record, purge_at FROM {tokens} WHERE id = u.id FOR UPDATE) t
UNION ALL
SELECT 2, u.i, e.ctid::text, CASE WHEN ?::bigint = 1 THEN e.body END,
    e.version, e.schema_version, e.number, e.expires, e.fence, e.deadline, e.purge_at
FROM unnest(?::bytea[]) WITH ORDINALITY u (entity_key, i),
    LATERAL (SELECT ctid, * FROM {entities} WHERE entity_key = u.entity_key AND scope = ? FOR UPDATE) e
UNION ALL
SELECT 3, 0, '', NULL, floor(date_part('epoch', clock_timestamp()) * 1000)::bigint,
    coalesce(max(store_id), 0), coalesce(max(epoch), 0), 0, 0, 0, 0
FROM {guards} WHERE scope = ?;

-- The statements from here to delete_timers are joined into one, as far as a
-- batch needs them. Each takes the scope, if it has one, and then an array for
-- each column.

-- name: insert_tokens
INSERT INTO {tokens} (id, purge_at, record)
SELECT unnest(?::bytea[]), unnest(?::bigint[]), unnest(?::bytea[])
ON CONFLICT DO NOTHING;

-- name: update_tokens
UPDATE {tokens} t SET purge_at = u.purge_at, record = u.record
FROM (SELECT unnest(?::text[])::tid, unnest(?::bigint[]), unnest(?::bytea[])) u (place, purge_at, record)
WHERE t.ctid = u.place;

-- name: insert_entities
INSERT INTO {entities} (scope, entity_key, version, schema_version, number, expires, fence, deadline, purge_at, body)
SELECT ?::bytea, unnest(?::bytea[]), unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bigint[]),
    unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bytea[])
ON CONFLICT DO NOTHING;

-- name: update_entities
-- A NULL body keeps the stored one.
UPDATE {entities} e SET version = u.version, schema_version = u.schema_version, number = u.number, expires = u.expires,
    fence = u.fence, deadline = u.deadline, purge_at = u.purge_at, body = coalesce(u.body, e.body)
FROM (SELECT unnest(?::text[])::tid, unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bigint[]),
        unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bytea[]))
    u (place, version, schema_version, number, expires, fence, deadline, purge_at, body)
WHERE e.ctid = u.place;

-- name: insert_part
-- One row: the columns in order.
INSERT INTO {parcels} (scope, nonce, part, due, created, since, entries, size, body)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?);

-- name: insert_timers
INSERT INTO {timers} (scope, due, id, entity_key, name, parking)
SELECT ?::bytea, unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bytea[]), unnest(?::bytea[]), unnest(?::bigint[])
ON CONFLICT DO NOTHING;

-- name: delete_timers
-- Takes the scope last.
DELETE FROM {timers} WHERE ctid = ANY (ARRAY (
    SELECT t.ctid
    FROM (SELECT unnest(?::bigint[]), unnest(?::bigint[]), unnest(?::bytea[])) u (due, id, entity_key),
        LATERAL (SELECT ctid FROM {timers}
            WHERE scope = ? AND due = u.due AND id = u.id AND entity_key = u.entity_key LIMIT 1) t));

-- name: purge_tokens
-- limit
DELETE FROM {tokens} WHERE ctid = ANY (ARRAY (
    SELECT ctid FROM {tokens} WHERE purge_at <= {now} LIMIT ? FOR UPDATE SKIP LOCKED));

-- name: purge_entities
-- limit
DELETE FROM {entities} WHERE ctid = ANY (ARRAY (
    SELECT ctid FROM {entities} WHERE purge_at > 0 AND purge_at <= {now} LIMIT ? FOR UPDATE SKIP LOCKED));
