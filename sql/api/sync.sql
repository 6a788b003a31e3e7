-- Explains why a caller of sync, refresh_stream_table or verify_stream_table still waits. See wait.c.

-- `target` is the table that the caller named, or 0. `lagging` has the tables that have not reached
-- `wait_lsn` and those that they wait for, and `awaited_dbs` their source databases. `has_passed` says
-- that the watermarks of those have reached `wait_lsn`. If `is_final`, waiting longer cannot help.
CREATE FUNCTION get_wait_reason(target oid, lagging oid[], awaited_dbs oid[], wait_lsn pg_lsn, has_passed boolean,
                                is_reload boolean, caller oid, is_timed_out boolean)
RETURNS TABLE (is_final boolean, reason text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT r.is_final IS TRUE, r.reason FROM (
        SELECT 1, source_db = 0 OR failed_lsn >= wait_lsn, 'stream tables are blocked: ' || config_error
          FROM freshet.source_db_state WHERE source_db = ANY (awaited_dbs)
        UNION ALL
        SELECT 2, config_error IS NOT NULL OR failed_lsn >= wait_lsn,
               format('source %s is blocked: ', source::regclass) || coalesce(config_error,
                   CASE WHEN freshet.can_see_source_error(caller, source) THEN last_error
                        WHEN last_error IS NOT NULL THEN 'its load keeps failing' END)
          FROM freshet.source_state
         WHERE source = ANY (ARRAY(SELECT source FROM freshet.table_source WHERE stream_table = ANY (lagging)))
        UNION ALL
        SELECT 3, failed_lsn >= wait_lsn,
               format('stream table %s is failing: %s', stream_table::regclass,
                      CASE WHEN pg_has_role(caller, relowner, 'USAGE') THEN last_error
                           ELSE 'its owner can see why in freshet.stream_tables' END)
          FROM freshet.table_state s JOIN pg_class ON oid = stream_table
         WHERE stream_table = ANY (lagging) AND last_error IS NOT NULL
           AND version = (SELECT version FROM freshet.table_definition d WHERE d.stream_table = s.stream_table)
        UNION ALL
        SELECT 4, has_passed OR stream_table = target,
               format('stream table %s is suspended. Run: SELECT freshet.alter_stream_table(%L, '
                      'status => ''active'')', stream_table, stream_table)
          FROM freshet.table_definition WHERE stream_table::oid = ANY (lagging) AND is_suspended AND NOT is_reload
        UNION ALL
        SELECT 5, has_passed,
               format('stream table %s is blocked: ', stream_table::regclass)
               || freshet.describe_blocking_table(blocked_by)
          FROM freshet.table_state WHERE stream_table = ANY (lagging) AND target = 0
        UNION ALL
        SELECT 0, false, transient_error || CASE WHEN freshet.can_see_errors(caller) THEN detail ELSE '' END
          FROM freshet.source_db_state WHERE source_db = ANY (awaited_dbs) OR (source_db = 0 AND config_error IS NULL)
        UNION ALL
        SELECT 6, false, format('stream table %s has not caught up: %s', relid::regclass, w.reason)
          FROM freshet.list_relation_waits('0') w WHERE is_timed_out AND relid = ANY (lagging)
        UNION ALL
        SELECT 7 + EXISTS (SELECT FROM freshet.table_source WHERE stream_table = relid AND source = ANY (lagging))::int,
               false, format('stream table %s has not caught up', relid::regclass)
          FROM unnest(lagging) relid
        ) r (rank, is_final, reason)
     WHERE r.reason IS NOT NULL ORDER BY r.is_final IS TRUE DESC, r.rank LIMIT 1;
END $$;
