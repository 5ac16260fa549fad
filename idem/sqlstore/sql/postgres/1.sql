-- Format 1 on PostgreSQL. docs/sql.md describes the columns.
--
-- Rows that arrive together are updated together, so their pages are left half
-- empty: the new versions then fit beside the old and need no index entries.
-- Parcels are deleted within moments, which is not worth compressing for, and nor
-- is an entity that fits in half a page.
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
) WITH (fillfactor = 50, toast_tuple_target = 4000, autovacuum_vacuum_scale_factor = 0.05);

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

-- A batch is read and written through the two functions below, which decide
-- nothing. They exist because a function, unlike a statement,
-- brings its own planner settings (see plan_by_index in statements.sql) and can
-- take a lock before its snapshot, so that it needs no transaction around it.
--
-- A batch travels as arrays. Rows are visited in the order of the arrays, by one
-- index probe each.

-- Reads those of the tokens and entities that exist, locking them if asked, and
-- then the guard and the time. Rows come back end to end, with big-endian integers:
--   a token:   its index from 1 (4 bytes), purge_at, the record's size (4), the record
--   an entity: its index from 1 (4 bytes), its seven integers, the body's size (4), the body
CREATE OR REPLACE FUNCTION {load}(
    locking boolean, with_bodies boolean, in_scope bytea, ids bytea[], keys bytea[],
    OUT token_rows bytea, OUT entity_rows bytea, OUT guard_id bigint, OUT guard_epoch bigint, OUT now_ms bigint)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    IF cardinality(ids) > 0 AND locking THEN
        SELECT string_agg(int4send(i) || int8send(purge_at) || int4send(length(record)) || record, '') INTO token_rows
        FROM generate_series(1, cardinality(ids)) i,
            LATERAL (SELECT purge_at, record FROM {tokens} WHERE id = ids[i] FOR UPDATE) t;
    ELSIF cardinality(ids) > 0 THEN
        SELECT string_agg(int4send(i) || int8send(purge_at) || int4send(length(record)) || record, '') INTO token_rows
        FROM generate_series(1, cardinality(ids)) i,
            LATERAL (SELECT purge_at, record FROM {tokens} WHERE id = ids[i] OFFSET 0) t;
    END IF;

    IF cardinality(keys) > 0 AND locking THEN
        SELECT string_agg(int4send(i) || int8send(version) || int8send(schema_version) || int8send(number)
            || int8send(expires) || int8send(fence) || int8send(deadline) || int8send(purge_at)
            || int4send(length(shown)) || shown, '') INTO entity_rows
        FROM generate_series(1, cardinality(keys)) i,
            LATERAL (SELECT *, coalesce(CASE WHEN with_bodies THEN body END, '') shown
                FROM {entities} WHERE entity_key = keys[i] AND scope = in_scope FOR UPDATE) e;
    ELSIF cardinality(keys) > 0 THEN
        SELECT string_agg(int4send(i) || int8send(version) || int8send(schema_version) || int8send(number)
            || int8send(expires) || int8send(fence) || int8send(deadline) || int8send(purge_at)
            || int4send(length(shown)) || shown, '') INTO entity_rows
        FROM generate_series(1, cardinality(keys)) i,
            LATERAL (SELECT *, coalesce(CASE WHEN with_bodies THEN body END, '') shown
                FROM {entities} WHERE entity_key = keys[i] AND scope = in_scope OFFSET 0) e;
    END IF;

    SELECT store_id, epoch INTO guard_id, guard_epoch FROM {guards} WHERE scope = in_scope;
    guard_id := coalesce(guard_id, 0);
    guard_epoch := coalesce(guard_epoch, 0);
    now_ms := floor(date_part('epoch', clock_timestamp()) * 1000);
END
$$;

-- Writes a batch if every row is still as it was seen, and answers whether it did.
--
-- With alone, the call is a whole transaction: it checks the guard under its lock,
-- and undoes its writes by failing. Otherwise the caller has the guard's lock, and
-- rolls back if the answer is false.
--
-- Rows that exist come first in their arrays. Each has an element in tokens_seen,
-- the start of its record, or five in entities_seen. Timers to set come before
-- those to cancel, which have no name.
CREATE OR REPLACE FUNCTION {save}(
    alone boolean, lazy boolean, in_scope bytea, guard_lock bigint, guard_id bigint, guard_epoch bigint,
    tokens_seen bytea[], ids bytea[], token_purges bigint[], records bytea[],
    timer_dues bigint[], timer_ids bigint[], timer_keys bytea[], timer_names bytea[], timer_parkings bigint[],
    entities_seen bigint[], keys bytea[], versions bigint[], schemas bigint[], numbers bigint[], expiries bigint[],
    fences bigint[], deadlines bigint[], entity_purges bigint[], bodies bytea[],
    part_heads bigint[], part_bodies bytea[])
RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    old_tokens   integer := cardinality(tokens_seen);
    old_entities integer := cardinality(entities_seen) / 5;
    written      integer := 0;
    n            integer;
BEGIN
    -- At a higher level the guard would be read as it was before the lock.
    IF alone AND current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN false;
    END IF;
    IF alone AND guard_id <> 0 THEN
        PERFORM pg_advisory_xact_lock_shared(guard_lock);
        PERFORM FROM {guards} WHERE scope = in_scope AND store_id = guard_id AND epoch = guard_epoch;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;

    -- What was seen is compared outside the probe, where it is compared again
    -- after a wait for the row's lock.
    IF old_tokens > 0 THEN
        UPDATE {tokens} t SET purge_at = token_purges[i], record = records[i]
        FROM generate_series(1, old_tokens) i,
            LATERAL (SELECT ctid place FROM {tokens} WHERE id = ids[i] OFFSET 0) probe
        WHERE t.ctid = place AND substr(t.record, 1, 48) = tokens_seen[i];
        GET DIAGNOSTICS written = ROW_COUNT;
    END IF;
    IF old_entities > 0 THEN
        UPDATE {entities} e SET version = versions[i], schema_version = schemas[i], number = numbers[i],
            expires = expiries[i], fence = fences[i], deadline = deadlines[i], purge_at = entity_purges[i],
            body = coalesce(bodies[i], e.body)
        FROM generate_series(1, old_entities) i,
            LATERAL (SELECT ctid place FROM {entities} WHERE entity_key = keys[i] AND scope = in_scope OFFSET 0) probe
        WHERE e.ctid = place AND (e.version, e.number, e.expires, e.fence, e.deadline) IS NOT DISTINCT FROM
            (entities_seen[5*i-4], entities_seen[5*i-3], entities_seen[5*i-2], entities_seen[5*i-1], entities_seen[5*i]);
        GET DIAGNOSTICS n = ROW_COUNT;
        written := written + n;
    END IF;

    -- Alone, a duplicate may as well fail, which spares a probe for each token.
    IF cardinality(ids) > old_tokens AND alone THEN
        INSERT INTO {tokens} (id, purge_at, record)
        SELECT ids[i], token_purges[i], records[i] FROM generate_series(old_tokens + 1, cardinality(ids)) i;
        written := written + cardinality(ids) - old_tokens;
    ELSIF cardinality(ids) > old_tokens THEN
        INSERT INTO {tokens} (id, purge_at, record)
        SELECT ids[i], token_purges[i], records[i] FROM generate_series(old_tokens + 1, cardinality(ids)) i
        ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS n = ROW_COUNT;
        written := written + n;
    END IF;
    IF cardinality(keys) > old_entities THEN
        INSERT INTO {entities} (scope, entity_key, version, schema_version, number, expires, fence, deadline, purge_at, body)
        SELECT in_scope, keys[i], versions[i], schemas[i], numbers[i], expiries[i], fences[i], deadlines[i],
            entity_purges[i], bodies[i]
        FROM generate_series(old_entities + 1, cardinality(keys)) i
        ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS n = ROW_COUNT;
        written := written + n;
    END IF;

    IF written <> cardinality(ids) + cardinality(keys) THEN
        IF alone AND written > 0 THEN
            RAISE serialization_failure USING MESSAGE = 'onceflow: another worker came first; the batch is tried again';
        END IF;
        RETURN false;
    END IF;

    IF cardinality(timer_ids) > cardinality(timer_names) THEN
        DELETE FROM {timers} WHERE ctid = ANY (ARRAY (
            SELECT place FROM generate_series(cardinality(timer_names) + 1, cardinality(timer_ids)) i,
                LATERAL (SELECT ctid place FROM {timers}
                    WHERE scope = in_scope AND due = timer_dues[i] AND id = timer_ids[i] AND entity_key = timer_keys[i]
                    OFFSET 0) probe));
    END IF;
    IF cardinality(timer_names) > 0 THEN
        INSERT INTO {timers} (scope, due, id, entity_key, name, parking)
        SELECT in_scope, timer_dues[i], timer_ids[i], timer_keys[i], timer_names[i], timer_parkings[i]
        FROM generate_series(1, cardinality(timer_names)) i
        ON CONFLICT DO NOTHING;
    END IF;
    FOR i IN 1 .. cardinality(part_bodies) LOOP
        INSERT INTO {parcels} (scope, nonce, part, due, created, since, entries, size, body)
        VALUES (in_scope, part_heads[7*i-6], part_heads[7*i-5], part_heads[7*i-4], part_heads[7*i-3],
            part_heads[7*i-2], part_heads[7*i-1], part_heads[7*i], part_bodies[i]);
    END LOOP;

    IF alone AND lazy THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    RETURN true;
END
$$;

INSERT INTO {format} (version) VALUES (1) ON CONFLICT DO NOTHING;
