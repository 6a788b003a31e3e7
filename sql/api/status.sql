-- The status views. They read the catalog and shared memory, so they work when no applier is running.

-- Returns this database's applier state and counters from shared memory.
CREATE FUNCTION get_applier_state(
    OUT is_running boolean, OUT max_lag_bytes integer, OUT as_of timestamptz, OUT received_lsn pg_lsn,
    OUT pid integer, OUT started_at timestamptz, OUT batches bigint, OUT rows_decoded bigint,
    OUT poll_microseconds bigint, OUT cost_cache_capacity bigint, OUT cost_cache_hits bigint,
    OUT cost_cache_misses bigint, OUT cost_cache_collisions bigint,
    OUT allows_unlimited_wal boolean)
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_applier';

-- Returns the time by which Freshet holds back vacuum in this database, or NULL if it holds no xmin.
CREATE FUNCTION get_xmin_age() RETURNS interval LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_get_xmin_age';

-- Returns false for a server_version_num at which adding a table to a publication can lose changes.
CREATE FUNCTION is_supported_version(version int) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN NOT (version < 150014 OR version BETWEEN 160000 AND 160009 OR version BETWEEN 170000 AND 170005);

-- Returns an error message if a server's version or settings prevent streaming, or else NULL. If the applier
-- were a synchronous standby, its replies would acknowledge users' commits, and commits would block while it
-- is down. get_config_check_name relies on the order of the first two conditions.
CREATE FUNCTION check_server_config(version int, wal_level text, standby_names text, needs_wal_limit boolean,
                                    setup_command text) RETURNS text LANGUAGE sql STABLE
RETURN CASE
    WHEN NOT is_supported_version(version) THEN
        format('PostgreSQL %s.%s can lose changes. Upgrade it to 15.14, 16.10, 17.6, 18 or later',
               version / 10000, version % 10000)
    WHEN wal_level <> 'logical' THEN
        format('wal_level is %s, and must be logical. Run "%s", and restart the server', wal_level, setup_command)
    WHEN standby_names ~* '(^|[\s,("])(\*|freshet)($|[\s,)"])' THEN
        'synchronous_standby_names would make the applier a synchronous standby. '
        'List the real standbys by name in that setting'
    WHEN needs_wal_limit AND (SELECT is_running AND NOT allows_unlimited_wal FROM get_applier_state()) THEN
        format('max_slot_wal_keep_size is unlimited, so a slot could fill the disk. Run "%s", or '
               'start the applier with --allow-unlimited-wal', setup_command) END;

-- Returns the result of check_server_config for this server.
CREATE FUNCTION get_local_config_error() RETURNS text LANGUAGE sql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN check_server_config(current_setting('server_version_num')::int, current_setting('wal_level'),
                           current_setting('synchronous_standby_names'),
                           current_setting('max_slot_wal_keep_size') = '-1'
                           AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = freshet.get_slot_name()),
                           'freshet setup');

-- Returns an error message if output_plugin_libraries excludes the plugin, and the applier is stopped or
-- failing. Only the status views use it, because the applier's role may have its own value of that setting.
CREATE FUNCTION get_plugin_config_error() RETURNS text LANGUAGE sql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT 'output_plugin_libraries does not allow freshet_decoder. Run "freshet setup"'
          FROM get_applier_state(), source_db
         WHERE id = 0 AND (NOT is_running OR error IS NOT NULL)
           AND current_setting('output_plugin_libraries', true) !~ '(^|[\s,"])freshet_decoder($|[\s,"])');

-- Returns the configuration error of a source database, or NULL. A remote one is checked from server_info.
CREATE FUNCTION get_config_error(source_db_id oid) RETURNS text LANGUAGE sql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT CASE
    WHEN id = 0 THEN get_local_config_error()
    WHEN server_info -> 'is_standby' = 'true' THEN
        'the server is a standby. Point the foreign server to the primary, and see freshet.set_replica'
    ELSE check_server_config((server_info ->> 'version')::int, server_info ->> 'wal_level',
                             server_info ->> 'standby_names',
                             server_info ->> 'keep_size' = '-1' AND server_info -> 'has_slot' = 'false',
                             'freshet setup --source') END
          FROM source_db WHERE id = source_db_id);

-- Returns whether `viewer` may see all error messages, which can quote any table's data. That takes
-- pg_read_all_stats or the applier's privileges.
CREATE FUNCTION can_see_errors(viewer oid) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_has_role(viewer, 'pg_read_all_stats', 'USAGE')
    OR has_function_privilege(viewer, 'freshet.drop_slot()'::regprocedure, 'EXECUTE');

-- Returns can_see_errors for the current user.
CREATE FUNCTION is_viewer_trusted() RETURNS boolean LANGUAGE sql STABLE
RETURN can_see_errors(to_regrole(quote_ident(current_user)));

-- Returns the wait reason for a table whose table_state.blocked_by is `blocking_table`, or NULL for 0.
CREATE FUNCTION describe_blocking_table(blocking_table oid) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('its inputs show different states of their sources, since %s is suspended or '
                      'manual. Resume or refresh that table', get_qualified_name(blocking_table))
         WHERE blocking_table <> 0);

-- Returns whether `viewer` may see the errors of `source`, which can quote any of its rows.
CREATE FUNCTION can_see_source_error(viewer oid, source oid) RETURNS boolean LANGUAGE sql STABLE
RETURN can_see_errors(viewer)
    OR (has_table_privilege(viewer, source, 'SELECT')
        AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = source));

-- The relations that each stream table reads: sources, and other stream tables.
CREATE VIEW table_source AS
SELECT d.stream_table::oid, coalesce(m.source, input) AS source,
       m.is_consistent IS FALSE AS is_loading
  FROM live_definition d
  LEFT JOIN table_state s ON s.stream_table = d.stream_table
 CROSS JOIN unnest(coalesce(nullif(s.target_inputs, '{}'), d.sources::oid[])) input
  LEFT JOIN mirror m ON m.storage = input
 WHERE coalesce(m.source, input) IN (SELECT oid FROM pg_class);

-- The source databases that each stream table waits for. Until the engine has set source_dbs, that is the
-- local database if the query reads an ordinary local table.
CREATE VIEW table_source_db AS
SELECT d.stream_table::oid, source_db FROM live_definition d
  LEFT JOIN table_state s ON s.stream_table = d.stream_table,
       unnest(coalesce(nullif(s.source_dbs, '{}'),
                       ARRAY(SELECT 0::oid FROM pg_class WHERE oid = ANY (d.sources) AND relkind = 'r'
                                AND oid NOT IN (SELECT stream_table FROM table_definition) LIMIT 1))) source_db;

-- The status of each source database. `config_error` needs an administrator's action. `transient_error` is
-- one that the applier retries, and `detail` is the part of it that may quote any table's data. The view
-- queries no remote server. A standby cannot see the primary's applier, so it reports the stored state.
CREATE VIEW source_db_state AS
SELECT s.id AS source_db, s.watermark_lsn, s.failed_lsn, s.last_decoder_error, s.last_decoder_error_at,
       s.server_name, coalesce(s.name, 'freshet') AS publication_name,
       CASE WHEN s.id = 0 THEN greatest(s.as_of, a.as_of) ELSE s.as_of END AS as_of,
       CASE WHEN s.id = 0 THEN CASE WHEN NOT pg_is_in_recovery()
                                    THEN coalesce(get_local_config_error(), get_plugin_config_error()) END
            WHEN has_applier AND error_kind = 'config' THEN prefix.server || error END AS config_error,
       CASE WHEN NOT has_applier THEN 'no applier is running. Start one with "freshet run"'
            WHEN stream_wait IS NOT NULL THEN stream_wait
            WHEN error_kind = 'connection' AND s.id <> 0 THEN prefix.server || error
            WHEN error_kind <> 'config' THEN prefix.server || 'the applier keeps retrying after an error'
       END AS transient_error,
       CASE WHEN has_applier AND stream_wait IS NULL AND (error_kind <> 'connection' OR s.id = 0)
            THEN ': ' || error ELSE '' END AS detail,
       CASE WHEN s.id = 0 THEN coalesce(slot.plugin, 'freshet_decoder') ELSE s.plugin END AS plugin,
       CASE WHEN s.server_info -> 'has_slot' = 'true' THEN s.name ELSE slot.slot_name END AS slot_name,
       coalesce(slot.active, has_applier AND s.server_info -> 'has_slot' = 'true' AND error IS NULL, false)
           AS slot_active,
       coalesce((wal.lsn - slot.confirmed_flush_lsn)::bigint, s.slot_lag_bytes) AS slot_lag_bytes,
       coalesce((wal.lsn - slot.restart_lsn)::bigint, s.retained_wal_bytes) AS retained_wal_bytes,
       greatest(CASE WHEN s.id <> 0 OR (slot.slot_name IS NULL AND NOT pg_is_in_recovery()) THEN s.slot_lag_bytes
                     ELSE (wal.lsn - greatest(a.received_lsn, s.stream_lsn, slot.confirmed_flush_lsn))::bigint END,
                0) AS lag_bytes,
       a.max_lag_bytes
  FROM source_db s
 CROSS JOIN get_applier_state() a
 CROSS JOIN LATERAL (SELECT a.is_running OR pg_is_in_recovery(),
                            CASE WHEN s.id = 0 AND a.is_running THEN get_stream_wait() END
                     OFFSET 0) applier (has_applier, stream_wait)
 CROSS JOIN LATERAL (SELECT coalesce('server ' || quote_ident(s.server_name) || ': ', '')) prefix (server)
 CROSS JOIN (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                         ELSE pg_current_wal_lsn() END) wal (lsn)
  LEFT JOIN pg_replication_slots slot ON s.id = 0 AND slot.slot_name = get_slot_name();

-- Returns the advice for table `name`, which has no replica identity.
CREATE FUNCTION format_identity_hint(name text) RETURNS text LANGUAGE sql IMMUTABLE STRICT
RETURN format('%1$s has no replica identity, so each UPDATE or DELETE reloads it. Give it a primary '
              'key, or run: ALTER TABLE %1$s REPLICA IDENTITY FULL', name);

-- The state of each source, aggregated over its leaves. A foreign partition is also a source of its own. An
-- error from the catalog poll applies up to the source database's watermark, so that is its failed_lsn.
CREATE VIEW source_leaves AS
SELECT source_oid AS source, bool_and(is_consistent) AS is_consistent, max(rows_decoded) AS rows_decoded,
       array_agg(DISTINCT l.source_db) AS source_dbs,
       max(get_qualified_name(leaf) || ': ' || last_error) AS last_error,
       max(CASE WHEN l.source_db <> 0 AND remote = 0 THEN watermark_lsn ELSE l.failed_lsn END)
           FILTER (WHERE last_error IS NOT NULL) AS failed_lsn,
       sum(rows_loaded) FILTER (WHERE NOT is_consistent)
           / greatest(sum(greatest(coalesce(expected_rows, reltuples), 0))
                      FILTER (WHERE NOT is_consistent AND (relkind = 'r' OR remote <> 0)), 1) AS loaded_fraction,
       bool_or(CASE WHEN l.source_db = 0 THEN NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'freshet')
                    ELSE coalesce(server_info -> 'publication', 'null') = 'null' END) AS lacks_publication,
       bool_and(membership.published) AS is_published,
       string_agg(DISTINCT 'ONLY ' || get_qualified_name(leaf), ', ') FILTER (
           WHERE NOT membership.published
             AND (l.source_db, leaf) IN (SELECT source_db, relid FROM published_table WHERE source_db = 0)
       ) AS removed_tables,
       min(format_identity_hint(CASE WHEN NOT has_identity THEN remote_name
                                       WHEN lacks_identity(leaf) THEN get_qualified_name(leaf) END)) AS advice
  FROM mirror m JOIN leaf l USING (storage) JOIN pg_class c ON c.oid = leaf JOIN source_db s ON s.id = l.source_db,
       unnest(m.source || CASE WHEN l.source_db <> 0 AND leaf <> m.source THEN ARRAY[leaf] END) source_oid,
       LATERAL (SELECT CASE WHEN l.source_db = 0 THEN is_published(leaf) WHEN remote = 0 THEN stage = 'loaded'
                            ELSE l.is_published END OFFSET 0) membership (published)
 GROUP BY source_oid;

-- The load progress, publication state and errors of each source, with no privilege filter.
CREATE VIEW source_state AS
SELECT s.source, coalesce(l.is_consistent, false) AS is_consistent, coalesce(l.rows_decoded, 0) AS rows_decoded,
       l.last_error, l.failed_lsn,
       coalesce(l.source_dbs, CASE WHEN c.relkind <> 'f' THEN '{0}'::oid[] END) AS source_dbs,
       CASE WHEN l.is_consistent THEN 1
            ELSE least(0.99, round(coalesce(l.loaded_fraction, 0)::numeric, 2)) END AS load_progress,
       CASE WHEN coalesce(l.lacks_publication, p.oid IS NULL OR c.relkind = 'f') THEN 'missing'
            WHEN coalesce(l.is_published, is_published(s.source)) THEN 'published'
            ELSE 'not_published' END AS publication_state,
       CASE WHEN p.oid IS NULL AND 0 = ANY (l.source_dbs) THEN
                (SELECT format('publication "freshet" was dropped. Run: CREATE PUBLICATION freshet '
                               'FOR TABLE %s WITH (publish = '''')',
                               string_agg('ONLY ' || get_qualified_name(relid), ', ' ORDER BY relid))
                   FROM published_table JOIN pg_class ON oid = relid WHERE source_db = 0 HAVING count(*) > 0)
            WHEN l.removed_tables IS NOT NULL THEN
                'the table was removed from publication "freshet". '
                'Run: ALTER PUBLICATION freshet ADD TABLE ' || l.removed_tables
       END AS config_error,
       coalesce(l.advice,
                format_identity_hint(CASE WHEN lacks_identity(s.source) THEN get_qualified_name(s.source) END))
           AS advice
  FROM (SELECT source FROM table_source EXCEPT SELECT stream_table FROM table_definition
        UNION SELECT leaf FROM leaf WHERE source_db <> 0) s
  JOIN pg_class c ON c.oid = s.source
  LEFT JOIN source_leaves l USING (source)
  LEFT JOIN pg_publication p ON p.pubname = 'freshet';

-- The public status of each source. For a source in several source databases, it shows one with an error, or
-- else the one with the most lag.
CREATE VIEW source_status WITH (security_barrier) AS
WITH source_db AS MATERIALIZED (TABLE source_db_state),
wait AS MATERIALIZED (SELECT * FROM list_relation_waits())
SELECT s.source::regclass,
       CASE WHEN r.reason IS NOT NULL THEN 'blocked'
            WHEN NOT s.is_consistent THEN 'loading'
            WHEN v.lag_bytes > v.max_lag_bytes THEN 'behind' ELSE 'streaming' END AS status,
       coalesce(r.reason, (SELECT reason FROM wait WHERE relid = s.source AND NOT s.is_consistent)) AS blocked_reason,
       v.plugin, v.slot_name, coalesce(v.slot_active, false) AS slot_active,
       v.slot_lag_bytes, v.retained_wal_bytes, v.publication_name, s.publication_state,
       CASE WHEN viewer.is_trusted THEN v.last_decoder_error
            WHEN v.last_decoder_error IS NOT NULL THEN '(shown to pg_read_all_stats)'
       END AS last_decoder_error,
       v.last_decoder_error_at, s.rows_decoded, s.load_progress,
       coalesce(mirror_bytes, 0)::bigint AS mirror_bytes,
       coalesce(buffered_rows, 0)::bigint AS buffered_rows,
       coalesce(buffer_bytes, 0)::bigint AS buffer_bytes, v.server_name AS server,
       coalesce(s.advice, size.advice) AS advice,
       coalesce(size.source_access, CASE WHEN 0 <> ALL (s.source_dbs) THEN 'mirror' END) AS source_access
  FROM source_state s
  LEFT JOIN LATERAL (SELECT * FROM source_db WHERE source_db = ANY (s.source_dbs)
                      ORDER BY coalesce(config_error, transient_error), lag_bytes DESC LIMIT 1) v ON true
  LEFT JOIN (SELECT source, sum(pg_total_relation_size(m.storage)) FILTER (WHERE NOT is_in_place) AS mirror_bytes,
                    CASE WHEN bool_and(is_in_place) THEN 'in_place' WHEN bool_or(is_in_place) THEN 'both'
                         ELSE 'mirror' END AS source_access, min(advice) AS advice,
                    sum(greatest(serial - starts_after, 0)) AS buffered_rows,
                    sum(pg_total_relation_size(b.storage)) AS buffer_bytes
               FROM mirror m LEFT JOIN buffer b ON input = m.storage GROUP BY source) size USING (source),
       is_viewer_trusted() viewer (is_trusted),
       LATERAL (SELECT coalesce(
           v.config_error, s.config_error, v.transient_error || CASE WHEN viewer.is_trusted THEN v.detail ELSE '' END,
           (SELECT transient_error FROM source_db, get_applier_state()
             WHERE NOT is_running AND source_db = 0 AND NOT pg_is_in_recovery()),
           CASE WHEN can_see_source_error(to_regrole(quote_ident(current_user)), s.source) THEN s.last_error
                WHEN s.last_error IS NOT NULL THEN 'its load keeps failing' END)) r (reason)
 WHERE viewer.is_trusted OR has_any_column_privilege(s.source, 'SELECT');

-- The public status of each stream table.
CREATE VIEW stream_tables WITH (security_barrier) AS
WITH blocked_source AS MATERIALIZED (
    SELECT source FROM source_state WHERE config_error IS NOT NULL OR last_error IS NOT NULL),
input_summary AS MATERIALIZED (
    SELECT stream_table, bool_or(source IN (TABLE blocked_source)) AS is_blocked,
           bool_or(is_loading) AS is_loading
      FROM table_source GROUP BY stream_table),
source_db AS MATERIALIZED (TABLE source_db_state),
source_db_summary AS MATERIALIZED (
    SELECT stream_table, min(coalesce(config_error, transient_error)) AS reason,
           min(watermark_lsn) AS watermark_lsn, min(as_of) AS as_of
      FROM table_source_db JOIN source_db USING (source_db) GROUP BY stream_table),
wait AS MATERIALIZED (SELECT * FROM list_relation_waits())
SELECT d.stream_table AS name,
       CASE WHEN d.is_suspended THEN 'suspended'
            WHEN t.conflict IS NOT NULL THEN 'blocked'
            WHEN t.last_error IS NOT NULL THEN 'failing'
            WHEN NOT (a.is_running OR pg_is_in_recovery()) OR v.reason IS NOT NULL OR r.is_blocked
                 OR s.blocked_by <> 0 THEN 'blocked'
            WHEN t.is_built_current AND r.is_loading IS NOT TRUE THEN 'active'
            WHEN s.built_version <> 0 THEN 'rebuilding'
            WHEN d.schedule_ms <> 0 AND d.version = 1 AND c.relispopulated THEN 'active'
            ELSE 'initializing' END AS status,
       d.schedule, d.refresh_mode,
       coalesce(t.strategy, d.strategy) AS strategy,
       CASE WHEN t.strategy IS NULL THEN d.fallback_reason
            ELSE s.fallback_reason END AS fallback_reason,
       clock_timestamp() - CASE WHEN t.is_built_current AND s.is_current THEN coalesce(v.as_of, now())
                                ELSE coalesce(s.as_of, d.filled_at) END AS staleness,
       CASE WHEN s.is_current THEN coalesce(v.watermark_lsn, (SELECT batch_lsn FROM freshet.source_db WHERE id = 0))
            ELSE nullif(s.applied_lsn, '0/0') END AS applied_lsn,
       coalesce(s.incremental_refreshes, 0) AS incremental_refreshes,
       coalesce(s.full_refreshes, 0) AS full_refreshes,
       (SELECT coalesce(sum(pg_total_relation_size(state_table)), 0)::bigint
          FROM unnest(s.state_tables) state_table) AS state_bytes,
       CASE WHEN viewer.is_trusted OR pg_has_role(c.relowner, 'USAGE') THEN t.last_error
            WHEN t.last_error IS NOT NULL THEN '(shown to its owner)' END AS last_error,
       CASE WHEN s.in_main_lane THEN 'main' ELSE 'pool' END AS lane,
       coalesce(describe_blocking_table(s.blocked_by), s.lane_reason) AS lane_reason,
       coalesce(t.conflict, v.reason, (SELECT reason FROM wait WHERE relid = c.oid),
                describe_blocking_table(s.blocked_by)) AS wait_reason
  FROM table_definition d
  JOIN pg_class c ON c.oid = d.stream_table
  LEFT JOIN table_state s ON s.stream_table = d.stream_table
  LEFT JOIN input_summary r ON r.stream_table = d.stream_table
  LEFT JOIN source_db_summary v ON v.stream_table = d.stream_table
 CROSS JOIN get_applier_state() a
 CROSS JOIN is_viewer_trusted() viewer (is_trusted)
 CROSS JOIN LATERAL (
       SELECT s.built_version = d.version,
              CASE WHEN s.version = d.version THEN s.last_error END,
              CASE WHEN s.version = d.version THEN s.strategy END,
              CASE WHEN s.in_main_lane IS NOT TRUE THEN get_table_conflict(c.oid) END
       ) t (is_built_current, last_error, strategy, conflict)
 WHERE viewer.is_trusted OR has_any_column_privilege(c.oid, 'SELECT');

-- The applier's state and counters, in one row.
CREATE VIEW applier_status AS
SELECT a.is_running, a.pid, a.started_at, a.batches, a.rows_decoded,
       a.poll_microseconds * interval '1 microsecond' AS poll_duration,
       (SELECT sum(lag_bytes)::bigint FROM source_db_state) AS lag_bytes,
       t.tables_in_main_lane, t.tables_in_pool, f.fallback_reasons,
       a.cost_cache_capacity, a.cost_cache_hits, a.cost_cache_misses, a.cost_cache_collisions,
       get_xmin_age() AS xmin_age
  FROM get_applier_state() a,
       (SELECT count(*) FILTER (WHERE lane = 'main') AS tables_in_main_lane,
               count(*) FILTER (WHERE lane = 'pool') AS tables_in_pool FROM stream_tables) t,
       (SELECT coalesce(jsonb_object_agg(fallback_reason, tables), '{}') AS fallback_reasons
          FROM (SELECT fallback_reason, count(*) AS tables FROM stream_tables
                 WHERE fallback_reason IS NOT NULL GROUP BY 1) counted) f;

-- The latest refreshes of each stream table that the current user may read.
CREATE VIEW refresh_history WITH (security_barrier) AS
SELECT d.stream_table AS name, h.started_at, h.milliseconds * interval '1 ms' AS duration,
       h.rows_in, h.rows_out, h.strategy, h.reason,
       CASE WHEN h.in_main_lane THEN 'main' ELSE 'pool' END AS lane
  FROM history h JOIN table_definition d ON d.stream_table = h.stream_table,
       is_viewer_trusted() viewer (is_trusted)
 WHERE viewer.is_trusted OR has_any_column_privilege(h.stream_table, 'SELECT');
