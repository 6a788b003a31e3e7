-- freshet.health_check.

-- Returns the query for a server's health statistics, as JSON. The applier runs it periodically on remote
-- servers.
CREATE FUNCTION format_health_query() RETURNS text LANGUAGE sql IMMUTABLE
RETURN $query$
SELECT json_build_object(
    'keep_size', current_setting('max_slot_wal_keep_size'),
    'feedback', current_setting('hot_standby_feedback'),
    'slots', (SELECT json_agg(s) FROM (
        SELECT slot_name AS name, plugin, active, wal_status, database = current_database() AS is_current_database,
               CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() - restart_lsn END AS retained
          FROM pg_replication_slots WHERE NOT temporary) s),
    'transactions', (SELECT json_agg(t) FROM (
        SELECT * FROM (
            SELECT extract(epoch FROM now() - xact_start) AS seconds,
                   format('SELECT pg_terminate_backend(%s)', pid) AS end_statement
              FROM pg_stat_activity
             WHERE backend_type = 'client backend' AND coalesce(backend_xmin, backend_xid) IS NOT NULL
            UNION ALL
            SELECT extract(epoch FROM now() - prepared), format('ROLLBACK PREPARED %L', gid)
              FROM pg_prepared_xacts) open
         ORDER BY seconds DESC NULLS LAST LIMIT 1) t),
    'standbys', (SELECT json_agg(r) FROM (
        SELECT application_name AS name, age(coalesce(s.xmin, backend_xmin)) AS age
          FROM pg_stat_replication LEFT JOIN pg_replication_slots s ON active_pid = pid
         WHERE coalesce(s.xmin, backend_xmin) IS NOT NULL) r),
    'bloated', (SELECT json_agg(b) FROM (
        SELECT oid, oid::regclass AS name, dead, live
          FROM pg_class, pg_stat_get_dead_tuples(oid) dead, pg_stat_get_live_tuples(oid) live
         WHERE relkind IN ('r', 'm') AND oid >= 16384 AND dead >= 1000 AND dead > live / 2) b))
$query$;

-- `subject` is the relation that a role must be able to read to see the finding. If it is 0, only roles that
-- pass can_see_errors see the finding, and if it is NULL, all roles do.
CREATE TYPE finding AS (check_name text, severity text, detail text, fix text, subject oid);

-- The columns of tables that each stream table reads, also through views.
CREATE VIEW read_column AS
WITH RECURSIVE reads (stream_table, relation, attnum) AS (
    SELECT stream_table::oid, stream_table::oid, 0 FROM live_definition
    UNION
    SELECT stream_table, refobjid, refobjsubid FROM reads JOIN query_dependency USING (relation)
     WHERE refclassid = 'pg_class'::regclass AND (is_view OR relation = stream_table))
SELECT reads.*, relkind FROM reads JOIN pg_class c ON c.oid = relation;

-- Returns the multiplications with exactly one float factor in the query of a view or stream table.
CREATE FUNCTION list_float_products(view oid) RETURNS text[]
LANGUAGE c STRICT STABLE AS 'MODULE_PATHNAME', 'freshet_list_float_products';

-- Reports columns and products whose names suggest money but whose types are inexact.
CREATE FUNCTION list_inexact_money_findings() RETURNS SETOF finding LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH patterns (money) AS (
        VALUES ('(^|[^a-z])(price|amount|cost|total|subtotal|balance|fee|salary|revenue|payment|cent)s?($|[^a-z])'))
    SELECT DISTINCT 'inexact_money', 'warning',
           format('column %I of %s holds money as %s', attname, get_qualified_name(relation), atttypid::regtype),
           CASE WHEN attname ~* '(^|_)cents$' THEN 'Store cents as bigint.'
                ELSE 'Store it as numeric, or as whole cents in a bigint.' END, relation
      FROM read_column c JOIN pg_attribute a ON (attrelid, a.attnum) = (relation, c.attnum)
      JOIN pg_type t ON t.oid = atttypid, patterns, coalesce(nullif(typbasetype, 0), t.oid) base
     WHERE relkind <> 'v'
       AND CASE WHEN attname ~* '(^|_)cents$' THEN base <> ALL ('{int2,int4,int8}'::regtype[]::oid[])
                ELSE base = ANY ('{float4,float8}'::regtype[]::oid[]) AND attname ~* money END
    UNION
    SELECT 'inexact_money', 'warning',
           format('stream table %s multiplies an exact amount by a float: %s',
                  get_qualified_name(stream_table), product),
           'Store the rate as numeric, and round the product.', stream_table
      FROM (SELECT DISTINCT stream_table, relation FROM read_column
             WHERE relkind = 'v' OR relation = stream_table) views,
           patterns, unnest(list_float_products(relation)) product
     WHERE product ~* money OR product ~* '(^|[^a-z])(rate|money)($|[^a-z])';
END;

-- Suggests a BRIN index on a large, append-only table for a column that correlates with its physical order.
-- Only queries that cannot be maintained from WAL count: they scan their sources at every refresh.
CREATE FUNCTION list_brin_findings() RETURNS SETOF finding LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT 'brin_index', 'info',
           format('stream table %s reads %s on a schedule, which is large, append-only and ordered by %I',
                  get_qualified_name(c.stream_table), get_qualified_name(relation), a.attname),
           format('If the query filters on that column, run: CREATE INDEX CONCURRENTLY ON %s USING brin (%I)',
                  get_qualified_name(relation), a.attname), relation
      FROM read_column c JOIN table_definition d ON d.stream_table = c.stream_table
      JOIN pg_attribute a ON (attrelid, a.attnum) = (relation, c.attnum)
      JOIN pg_class t ON t.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
      JOIN pg_stats s ON (schemaname, tablename, s.attname) = (nspname, relname, a.attname)
      LEFT JOIN table_state state ON state.stream_table = d.stream_table
     WHERE (d.sources = '{}' OR (state.strategy = 'full' AND state.target_inputs = '{}'))
       AND t.relkind = 'r' AND reltuples >= 100000 AND abs(correlation) > 0.9
       AND (n_distinct < 0 OR n_distinct > 100)
       AND pg_stat_get_tuples_updated(relation) + pg_stat_get_tuples_deleted(relation) < reltuples / 100
       AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = relation AND indkey[0] = a.attnum);
END;

-- Reports slots, old transactions, standby feedback and dead rows in source database `v`. `health_stats` is
-- the result of format_health_query's query there.
CREATE FUNCTION list_health_stat_findings(v source_db_state, health_stats jsonb)
RETURNS SETOF finding LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT check_name, severity, coalesce('server ' || quote_ident((v).server_name) || ': ', '') || detail, fix, subject
      FROM (
        SELECT CASE WHEN wal_status = 'lost' THEN 'slot_lost'
                    WHEN name = (v).slot_name AND is_needed THEN 'slot_inactive' ELSE 'slot_unused' END,
               CASE WHEN name = (v).slot_name AND is_needed THEN 'error' ELSE 'warning' END,
               format('replication slot %s %s', name,
                      CASE WHEN wal_status = 'lost' THEN 'has lost its WAL'
                           ELSE 'is inactive, and retains ' || pg_size_pretty(coalesce(retained, 0)) || ' of WAL' END),
               CASE WHEN name = (v).slot_name AND is_needed THEN 'Start the applier with "freshet run".'
                    ELSE format('If nothing needs it, run: SELECT pg_drop_replication_slot(%L)', name) END,
               NULL::oid
          FROM jsonb_to_recordset(nullif(health_stats -> 'slots', 'null'))
               s (name name, active boolean, wal_status text, retained numeric),
               LATERAL (SELECT EXISTS (SELECT FROM table_source_db WHERE source_db = (v).source_db)) n (is_needed)
         WHERE wal_status = 'lost'
            OR NOT CASE WHEN name = (v).slot_name THEN (v).slot_active OR pg_is_in_recovery() ELSE active END
        UNION ALL
        SELECT 'slot_lag', 'warning',
               format('replication slot %s lags by %s', (v).slot_name, pg_size_pretty((v).slot_lag_bytes)),
               'Start the applier, or give the slowest tables in freshet.refresh_history a schedule.', NULL
         WHERE (v).slot_lag_bytes > (v).max_lag_bytes
        UNION ALL
        SELECT 'wal_limit', 'warning', 'max_slot_wal_keep_size is unlimited, so a slot could fill the disk',
               'Run "freshet setup", or set max_slot_wal_keep_size.', NULL
         WHERE health_stats ->> 'keep_size' = '-1' AND (v).slot_name IS NOT NULL
        UNION ALL
        SELECT 'old_transaction', 'warning',
               format('a transaction has been open for %s s, so vacuum cannot remove newer dead rows',
                      round(seconds)),
               'End it, or run: ' || end_statement, 0
          FROM jsonb_to_recordset(nullif(health_stats -> 'transactions', 'null'))
               t (seconds numeric, end_statement text)
         WHERE seconds > 60
        UNION ALL
        SELECT 'hot_standby_feedback', CASE WHEN age > 1000000 THEN 'warning' ELSE 'info' END,
               format('standby "%s" holds back vacuum by %s transactions', name, age),
               'Keep its queries short, or turn hot_standby_feedback off there.', 0
          FROM jsonb_to_recordset(nullif(health_stats -> 'standbys', 'null')) r (name text, age bigint)
        UNION ALL
        SELECT 'hot_standby_feedback', 'info',
               'hot_standby_feedback is on, so on a standby a long query holds back vacuum on the primary',
               'Keep such queries short, or turn it off.', NULL
         WHERE health_stats ->> 'feedback' = 'on'
        UNION ALL
        SELECT 'dead_tuples', 'warning', format('%s has %s dead rows and %s live rows', name, dead, live),
               format('End any old transaction, and run: VACUUM %s', name),
               CASE WHEN (v).source_db = 0 THEN b.oid ELSE 0 END
          FROM jsonb_to_recordset(nullif(health_stats -> 'bloated', 'null'))
               b (oid oid, name text, dead bigint, live bigint)
         WHERE b.oid IN (SELECT CASE WHEN source_db = 0 THEN leaf ELSE remote END FROM leaf
                          WHERE source_db = (v).source_db)
            OR ((v).source_db = 0
                AND (b.oid IN (SELECT source FROM table_source UNION SELECT stream_table FROM table_definition)
                     OR name ~ '^freshet(_state)?\.'))
      ) f (check_name, severity, detail, fix, subject);
END;

-- Builds a finding from `reason`, which is a cause, optionally followed by a period and a hint. That hint
-- overrides `fix`.
CREATE FUNCTION make_finding(check_name text, severity text, subject_name text, reason text, fix text,
                             subject oid) RETURNS finding LANGUAGE sql IMMUTABLE
RETURN ROW(check_name, severity, concat(subject_name || ': ', reason),
           coalesce(substring(reason FROM '\. ([A-Z].*)'), fix), subject)::finding;

-- Returns the check_name for a source database whose source_db_state.config_error is not NULL.
CREATE FUNCTION get_config_check_name(source_db_id oid) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT CASE
    WHEN id = 0 THEN CASE
        WHEN get_local_config_error() IS NULL THEN 'plugin_allowed'
        WHEN is_supported_version(current_setting('server_version_num')::int)
             AND current_setting('wal_level') <> 'logical' THEN 'wal_level'
        ELSE 'configuration' END
    -- The stored error may have another cause than server_info, such as a missing user mapping.
    WHEN error = get_config_error(id) AND server_info -> 'is_standby' = 'false'
         AND is_supported_version((server_info ->> 'version')::int)
         AND server_info ->> 'wal_level' <> 'logical' THEN 'wal_level'
    ELSE 'configuration' END
          FROM source_db WHERE id = source_db_id);

-- Reports the errors, waits and staleness in the status views, unused remote slots and missing row-level
-- security. It hides the error messages that `viewer` may not see.
CREATE FUNCTION list_state_findings(viewer oid) RETURNS SETOF finding LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT make_finding(get_config_check_name(source_db), 'error', NULL, config_error, 'See docs/runbook.md.', NULL)
      FROM source_db_state
     WHERE config_error IS NOT NULL
       AND (source_db IN (SELECT source_db FROM table_source_db) OR NOT EXISTS (TABLE live_definition))
    UNION ALL
    SELECT make_finding('applier', 'error', NULL,
                        transient_error || CASE WHEN can_see_errors(viewer) THEN detail ELSE '' END,
                        'See the applier''s log, and the server''s.', NULL)
      FROM source_db_state
     WHERE transient_error IS NOT NULL AND EXISTS (TABLE live_definition)
       AND (source_db = 0 OR (SELECT is_running FROM get_applier_state()))
    UNION ALL
    SELECT ROW('xmin_age', 'warning',
               format('Freshet has held back vacuum for %s s, because the applier has stopped or lags',
                      round(extract(epoch FROM age))),
               'Start the applier, or see its log. The xmin is released after freshet.max_xmin_age.', NULL)::finding
      FROM get_xmin_age() age WHERE age > interval '5 s'
    UNION ALL
    SELECT ROW('slot_unused', 'warning',
               format('server %I: replication slot %s is no longer needed', server_name, name),
               format('Let the applier reach that server, through a user mapping. Otherwise drop the slot '
                      'there, and run: SELECT freshet.abandon_slot(%L)', name),
               NULL)::finding
      FROM source_db WHERE address IS NOT NULL AND id NOT IN (SELECT source_db FROM leaf)
    UNION ALL
    SELECT make_finding('blocked_source', 'error', 'source ' || get_qualified_name(source),
                        coalesce(config_error, CASE WHEN can_see_source_error(viewer, source) THEN last_error END,
                                 'its load keeps failing'),
                        'Fix the cause, and the source recovers automatically.', source)
      FROM source_state WHERE coalesce(config_error, last_error) IS NOT NULL
    UNION ALL
    SELECT make_finding('replica_identity', 'warning', NULL, advice, NULL, source)
      FROM source_state WHERE advice IS NOT NULL
    UNION ALL
    SELECT make_finding(status || '_table', 'error', 'stream table ' || get_qualified_name(name),
                        CASE WHEN status = 'blocked' THEN coalesce(wait_reason, 'it is blocked')
                             WHEN can_see_errors(viewer) OR pg_has_role(viewer, relowner, 'USAGE') THEN t.last_error
                             ELSE 'it is failing' END,
                        CASE WHEN status = 'blocked' THEN 'See blocked_reason in freshet.source_status.'
                             ELSE 'Fix the data or the query, and the table recovers automatically.' END, name)
      FROM stream_tables t JOIN pg_class c ON c.oid = name
     WHERE status IN ('blocked', 'failing')
    UNION ALL
    SELECT make_finding('waiting_table', 'warning', 'stream table ' || get_qualified_name(relid), reason, NULL, relid)
      FROM list_relation_waits() JOIN table_definition ON stream_table = relid
    UNION ALL
    SELECT DISTINCT ROW('row_security', 'warning',
               format('stream table %s has no row-level security, so it shows every row that it reads from %s',
                      get_qualified_name(stream_table), get_qualified_name(relation)),
               format('Run: ALTER TABLE %1$s ENABLE ROW LEVEL SECURITY; '
                      'CREATE POLICY readers ON %1$s FOR SELECT USING (condition)', get_qualified_name(stream_table)),
               stream_table)::finding
      FROM read_column JOIN pg_class source ON source.oid = relation JOIN pg_class target ON target.oid = stream_table
     WHERE source.relrowsecurity AND NOT target.relrowsecurity
    UNION ALL
    SELECT ROW('stale_table', 'warning',
               format('stream table %s is stale by %s', get_qualified_name(name), date_trunc('second', staleness)),
               format('See its lane_reason, and run: SELECT freshet.explain_stream_table(%L)',
                      get_qualified_name(name)),
               name)::finding
      FROM stream_tables JOIN table_definition d ON d.stream_table = name
     WHERE NOT is_suspended AND schedule_ms >= 0
       -- On a standby, staleness also grows while the primary is idle, so require over 1 MB of lag too.
       AND (NOT pg_is_in_recovery() OR (SELECT max(lag_bytes) > 1048576 FROM source_db_state))
       AND staleness > interval '1 ms' * CASE schedule_ms WHEN 0 THEN 60000 ELSE 2 * schedule_ms + 2000 END;
END;

-- Returns all the findings that `viewer` may see, the most severe first.
CREATE FUNCTION list_findings(viewer oid) RETURNS SETOF finding LANGUAGE plpgsql AS $$
DECLARE
    local_stats jsonb;
BEGIN
    EXECUTE freshet.format_health_query() INTO local_stats;
    RETURN QUERY
    SELECT * FROM (
        SELECT * FROM freshet.list_state_findings(viewer)
        UNION ALL
        SELECT f.* FROM freshet.source_db_state v JOIN freshet.source_db s ON s.id = v.source_db,
               freshet.list_health_stat_findings(v, CASE WHEN s.id = 0 THEN local_stats ELSE s.health_stats END) f
        UNION ALL SELECT * FROM freshet.list_inexact_money_findings()
        UNION ALL SELECT * FROM freshet.list_brin_findings()) all_findings
     WHERE subject IS NULL OR freshet.can_see_errors(viewer) OR has_any_column_privilege(viewer, subject, 'SELECT')
     ORDER BY array_position('{error,warning,info}', severity), check_name, detail;
END $$;

CREATE FUNCTION health_check() RETURNS TABLE (check_name text, severity text, detail text, fix text)
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_health_check';
