-- The statements that the applier runs on remote servers. See sources/load/remote_tasks.c.

-- Returns the next DDL statement that a remote publication needs, if any. `statement` is NULL if Freshet must
-- not run it, as after a user dropped the publication. `hint` tells the server's administrator what to run.
-- `is_missing` is true if the publication does not exist.
CREATE FUNCTION get_publication_ddl(source_db_id oid, OUT statement text, OUT hint text,
                                    OUT is_missing boolean) LANGUAGE plpgsql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s freshet.source_db := (SELECT source_db FROM freshet.source_db WHERE id = source_db_id);
    publication jsonb := nullif(s.server_info -> 'publication', 'null');
    options text := CASE WHEN s.plugin <> 'pgoutput' THEN $o$publish = ''$o$
                         ELSE $o$publish = 'insert, update, delete, truncate', $o$
                              || 'publish_via_partition_root = false'
                              || CASE WHEN (s.server_info ->> 'version')::int >= 180000
                                      THEN ', publish_generated_columns = stored' ELSE '' END END;
    tables_to_drop text;
BEGIN
    SELECT string_agg('ONLY ' || value, ', ') INTO tables_to_drop
      FROM jsonb_each_text(nullif(publication -> 'members', 'null'))
     WHERE key::oid NOT IN (SELECT oid FROM freshet.remote_table
                             WHERE source_db = source_db_id AND NOT would_break_writes);
    is_missing := publication IS NULL;
    IF is_missing THEN
        IF NOT EXISTS (SELECT FROM freshet.published_table WHERE source_db = source_db_id) THEN
            statement := format('CREATE PUBLICATION %s WITH (%s)', s.name, options);
        END IF;
        SELECT format('CREATE PUBLICATION %s %s WITH (%s)', s.name,
                      'FOR TABLE ' || string_agg(DISTINCT 'ONLY ' || name, ', '), options)
          INTO hint FROM freshet.remote_table
         WHERE source_db = source_db_id AND kind = 'r' AND is_logged AND NOT would_break_writes;
    ELSIF tables_to_drop IS NOT NULL THEN
        statement := format('ALTER PUBLICATION %s DROP TABLE %s', s.name, tables_to_drop);
    ELSIF (CASE WHEN s.plugin = 'pgoutput' THEN publication -> 'publishes_all' <> 'true'
                ELSE publication -> 'needs_identity' = 'true' END) THEN
        statement := format('ALTER PUBLICATION %s SET (%s)', s.name, options);
    END IF;
    hint := format('Run on server %I: ', s.server_name) || coalesce(hint, statement);
END $$;

CREATE FUNCTION record_publication_error(source_db_id oid, error text) RETURNS void LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    UPDATE source_db SET publication_error = record_publication_error.error
     WHERE id = source_db_id AND publication_error IS DISTINCT FROM record_publication_error.error;
END;

-- Returns a comma-separated list of the non-null `names`, each quoted and substituted into `pattern`.
CREATE FUNCTION format_column_list(names text[], pattern text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT string_agg(format(pattern, quote_remote_identifier(name)), ', ')
          FROM unnest(names) name WHERE name IS NOT NULL);

-- The statement that adds a leaf to the publication, or NULL while the publication's options are wrong.
CREATE FUNCTION format_publish_statement(l leaf) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('ALTER PUBLICATION %s ADD TABLE ONLY %s', name, (l).remote_name) FROM source_db
         WHERE id = (l).source_db
           AND server_info #> ARRAY['publication',
                                    CASE WHEN plugin = 'pgoutput' THEN 'publishes_all' ELSE 'needs_identity' END]
               = to_jsonb(plugin = 'pgoutput'));

-- Returns a query that describes the oldest open transaction that writes `remote_relid` and whose xid
-- precedes `xid_horizon`.
CREATE FUNCTION format_writer_query(remote_relid oid, xid_horizon bigint) RETURNS text LANGUAGE sql STABLE
RETURN format('SELECT description FROM (%s) writer ORDER BY started_at NULLS FIRST LIMIT 1',
              format_lock_holder_query(format(
                  $writers$age(xid_lock.transactionid) > age(%L::xid8::xid) AND held.relation = %s
                  AND held.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')$writers$, xid_horizon, remote_relid)));

-- Returns a query for the rows of leaf `l` after `last_key`, or for all rows if that is NULL. With
-- `is_refetch` it selects the staged keys instead, and is NULL if there are none. The key columns come last.
-- For a table with no key, an extra first row holds the snapshot, in an extra first column.
CREATE FUNCTION format_load_query(l leaf, last_key bytea, is_refetch boolean) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, freshet, pg_temp AS $$
#variable_conflict use_column
BEGIN
    RETURN CASE
        WHEN l.key_names = '{}' THEN
            format('SELECT %s UNION ALL SELECT %s FROM ONLY %s t',
                   concat_ws(', ', 'pg_current_snapshot()::text', format_column_list(l.names, 'NULL AS %s')),
                   concat_ws(', ', 'NULL', format_column_list(l.names, 't.%s')), l.remote_name)
        ELSE (SELECT format('SELECT %s FROM ONLY %s t',
                            format_column_list(l.names || l.key_names, 't.%s'), l.remote_name)
                     || CASE WHEN is_refetch THEN
                            (SELECT ' WHERE ' || string_agg(format('(%s) = (%s)', key,
                                                                   convert_from(rows, getdatabaseencoding())), ' OR ')
                               FROM staged_change WHERE load_id = l.load_id)
                        ELSE coalesce(' WHERE (' || key || ') > ('
                                      || convert_from(last_key, getdatabaseencoding()) || ')', '')
                        END
                     || ' ORDER BY ' || key
                FROM format_column_list(l.key_names, 't.%s') key) END;
END $$;

-- Returns the next task in a source database, or NULLs. proto/remote_task.h describes the columns.
CREATE FUNCTION assign_remote_task(source_db oid, OUT task_id bigint, OUT statement text, OUT kind integer,
                                   OUT mapping text, OUT table_name text, OUT table_oid oid, OUT key_count integer,
                                   OUT rows_per_second integer)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_assign_remote_task';

-- Ends a task. `result` is the statement's single value, or the error message if not `is_success`.
CREATE FUNCTION report_task_result(source_db oid, task_id bigint, is_success boolean, result text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_report_task_result';

-- Loads a message with some of a task's rows. `resume_key` is the last key as SQL, or the snapshot.
-- Returns the milliseconds to pause for, or -1 to end the task.
CREATE FUNCTION load_remote_rows(source_db oid, task_id bigint, rows bytea, resume_key bytea, is_last boolean)
RETURNS integer LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_load_remote_rows';
