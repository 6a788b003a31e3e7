-- The catalog. catalog_storage.sql turns each of these tables into a view over a materialized view.

-- `version` is the FRESHET_FORMAT of the stored data; an update script that migrates the data must set it.
-- `system_identifier` detects pg_upgrade, which keeps this row but changes the server's identifier.
CREATE TABLE format (version int, system_identifier bigint);

-- Each stream table's options, derived from its rule (see compiler/definition_rule.h). Only users'
-- transactions write it.
CREATE TABLE table_definition (
    stream_table    regclass PRIMARY KEY,
    schedule        text NOT NULL,
    schedule_ms     bigint NOT NULL,
    refresh_mode    text NOT NULL,
    is_suspended    boolean NOT NULL DEFAULT false,
    settings        text[] NOT NULL,
    -- 1 at creation, and then the xid of the last transaction that required a rebuild.
    version         bigint NOT NULL DEFAULT 1,
    -- As of the query's creation. table_state has the current values once the engine has compiled the query.
    sources         regclass[] NOT NULL,
    strategy        text,
    fallback_reason text,
    filled_at       timestamptz,
    source_access   text NOT NULL DEFAULT 'auto'
);

-- The replica that freshet.set_replica assigned to each foreign server. It stores names, because OIDs do not
-- survive a dump.
CREATE TABLE server_replica (server name PRIMARY KEY, replica name NOT NULL);

-- Only the engine writes the remaining tables, so it never waits for a user's row lock.

-- See sources/source_database.h. The local database has id 0, and its row also holds the engine's batch_lsn.
-- stream_lsn must stay the second column: sources/idle_position.c overwrites it in place.
CREATE TABLE source_db (
    id                    oid PRIMARY KEY,
    stream_lsn            pg_lsn NOT NULL DEFAULT '0/0',
    watermark_lsn         pg_lsn NOT NULL DEFAULT '0/0',
    as_of                 timestamptz,
    batch_lsn             pg_lsn NOT NULL DEFAULT '0/0',
    error                 text,
    error_kind            text,
    failed_lsn            pg_lsn,
    last_decoder_error    text,
    last_decoder_error_at timestamptz,
    -- The remaining columns are for remote databases. `name` names both the slot and the publication.
    name                  name,
    server                oid,
    server_name           name,
    database              text,
    plugin                name,
    system                text,
    address               text,  -- the last connection string that worked, without its secrets
    server_info           jsonb, -- from the last catalog poll
    health_stats          jsonb,
    publication_error     text,
    slot_lag_bytes        bigint,
    retained_wal_bytes    bigint
) WITH (fillfactor = 30);

-- The table in the plugin's option columns_table. Each row is inserted and deleted at once, only to write it
-- to WAL. user_catalog_table makes that a catalog change, after which the decoder can trust a new slot's
-- snapshots. See update_cache_staleness in decoder/tables.c.
CREATE TABLE column_filter (columns text) WITH (user_catalog_table);

-- Each user mapping's last catalog poll result, and its connection error, if any.
CREATE TABLE remote_catalog (
    source_db oid,
    mapping   text,
    labels    jsonb,
    tables    jsonb,
    error     text,
    PRIMARY KEY (source_db, mapping)
);

-- The engine's state of each stream table. refresh/stream_table.h describes the columns. The key must be the
-- first column.
CREATE TABLE table_state (
    stream_table          oid PRIMARY KEY,
    serial                bigint,
    version               bigint,
    fingerprint           bigint,
    built_version         bigint,
    in_main_lane          boolean,
    is_current            boolean,
    frontier              pg_lsn,
    applied_lsn           pg_lsn,
    checked_lsn           pg_lsn,
    as_of                 timestamptz,
    lane_reason           text,
    blocked_by            oid,
    inputs                oid[],
    read_offsets          bigint[],
    target_inputs         oid[],
    source_dbs            oid[],
    signature             bigint,
    state_tables          oid[],
    is_built              boolean,
    strategy              text,
    fallback_reason       text,
    job_count             bigint,
    refresh_count         bigint,
    incremental_refreshes bigint,
    full_refreshes        bigint,
    recomputed_lsn        pg_lsn,
    last_refresh_ms       float8,
    rebuild_ms_per_row    float8,
    violations            float8[],
    last_error            text,
    failed_lsn            pg_lsn
) WITH (fillfactor = 50);

-- A ring buffer of each stream table's latest refreshes, indexed by `slot`.
CREATE TABLE history (
    stream_table oid,
    slot         bigint,
    started_at   timestamptz,
    milliseconds float8,
    rows_in      bigint,
    rows_out     bigint,
    in_main_lane boolean,
    strategy     text,
    reason       text,
    PRIMARY KEY (stream_table, slot)
) WITH (fillfactor = 70);

-- See sources/mirror/mirror.h.
CREATE TABLE mirror (
    storage        oid PRIMARY KEY,
    source         oid NOT NULL,
    with_children  boolean NOT NULL,
    attnums        int[] NOT NULL,
    wait_lsn       pg_lsn NOT NULL DEFAULT '0/0',
    is_consistent  boolean NOT NULL DEFAULT false,
    serial         bigint NOT NULL DEFAULT 0,
    role           oid NOT NULL,
    created_lsn    pg_lsn NOT NULL,
    types          oid[] NOT NULL,
    fingerprint    bigint NOT NULL,
    is_in_place    boolean NOT NULL,
    rows_decoded   bigint NOT NULL DEFAULT 0,
    advice         text,
    removal_serial bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

-- The change buffer of a mirror or of a stream table. See storage/change_buffer.h.
CREATE TABLE buffer (
    input        oid PRIMARY KEY,
    storage      oid NOT NULL,
    starts_after bigint NOT NULL
) WITH (fillfactor = 50);

-- See sources/mirror/leaf.h.
CREATE TABLE leaf (
    storage            oid,
    leaf               oid,
    source_db          oid,
    remote             oid,
    stage              text NOT NULL DEFAULT 'new',
    key_index          oid NOT NULL DEFAULT 0,
    key                int[] NOT NULL DEFAULT '{}',
    resume_key         bytea,
    rows_loaded        bigint NOT NULL DEFAULT 0,
    load_id            bigint NOT NULL DEFAULT 0,
    added_serial       bigint NOT NULL DEFAULT 0,
    last_error         text,
    failed_lsn         pg_lsn,
    -- The remaining columns are for remote leaves. freshet.update_fingerprints sets most of them from the
    -- last catalog poll.
    remote_name        text,
    names              text[],
    key_names          text[],
    remote_attnums     int[],
    schema_fingerprint jsonb,
    storage_versions   text[],
    is_published       boolean,
    has_identity       boolean,
    expected_rows      float4,
    wait_reason        text,
    PRIMARY KEY (storage, leaf, source_db, remote)
);

-- See sources/load/staging.h.
CREATE TABLE staged_change (load_id bigint, number bigint, xid oid, rows bytea, PRIMARY KEY (load_id, number));

-- The tables that have been in a publication. If a user removes one from it, Freshet does not add it back.
CREATE TABLE published_table (source_db oid, relid oid, PRIMARY KEY (source_db, relid));

