-- The functions that the applier calls, and their helpers.

-- Registers this session as the database's only applier. `format` must equal FRESHET_FORMAT.
CREATE FUNCTION attach(format integer, allows_unlimited_wal boolean) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_attach';

-- Runs one scheduler pass: planning, assigning inputs, a step of each load, and dispatching jobs.
-- `busy_workers` has a bit for each worker whose job has not ended. Returns a SchedulerResult of
-- proto/scheduler.proto.
CREATE FUNCTION run_scheduler(busy_workers bigint) RETURNS bytea
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_run_scheduler';

-- Returns the stream configuration of `source_db`. `columns` is the plugin's option, or NULL if the slot
-- should be dropped.
CREATE FUNCTION get_stream_config(source_db oid, OUT config_hash bigint, OUT columns text,
                                  OUT batch_changes integer, OUT batch_relations integer)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_get_stream_config';

-- Returns what the applier needs to connect to a source database and resume its stream.
CREATE FUNCTION get_source_database(source_db_id oid, OUT slot_name name, OUT server_name name, OUT system text,
                                    OUT conninfo text, OUT stored_lsn pg_lsn)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT coalesce(name, freshet.get_slot_name()), server_name, system, get_conninfo(address), stream_lsn
      FROM source_db WHERE id = source_db_id;
END;

-- Records the address and plugin before a remote slot is created. If the system identifier has changed, it
-- clears published_table, whose rows describe the old system's publication.
CREATE FUNCTION prepare_source_database(source_db_id oid, new_system text, mapping_id text, new_plugin name)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    DELETE FROM published_table USING source_db
     WHERE published_table.source_db = source_db_id AND id = source_db_id AND system <> new_system;
    UPDATE source_db
       SET address = get_address(split_part(mapping_id, '/', 1)::oid, split_part(mapping_id, '/', 2)::oid),
           plugin = coalesce(new_plugin, plugin)
     WHERE id = source_db_id;
END;

-- Stores `new_system`, and returns true if it is unchanged. That is always so for the local database, whose
-- state is in the same WAL as its sources.
CREATE FUNCTION record_system_identifier(source_db_id oid, new_system text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE freshet.source_db SET system = new_system
     WHERE id = source_db_id AND id <> 0 AND system IS DISTINCT FROM new_system;
    RETURN NOT FOUND;
END $$;

-- Returns the LSN at which to start streaming. If changes were missed, that is `slot_lsn`, and every source
-- in `source_db` is reloaded.
CREATE FUNCTION resume_stream(source_db oid, system text, slot_is_new boolean, slot_lsn pg_lsn, end_of_wal pg_lsn)
RETURNS pg_lsn LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_resume_stream';

-- Applies `messages`. `end_lsn` ends the batch, or is 0/0 if more messages follow in this transaction. For a
-- remote database, `watermark_lsn` is its new watermark, and `age`, unless negative, is how many microseconds
-- ago the batch was current. Returns whether to call run_scheduler soon.
CREATE FUNCTION apply_batch(source_db oid, messages bytea, end_lsn pg_lsn, watermark_lsn pg_lsn, age bigint)
RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_apply_batch';

-- Records that the stream has no new changes up to `received_lsn`. The slot may be advanced to `durable_lsn`.
-- The local slot has no commit left to decode once it reaches `last_commit_bound`.
CREATE FUNCTION record_heartbeat(source_db oid, received_lsn pg_lsn, age bigint, end_of_wal pg_lsn,
                                 OUT durable_lsn pg_lsn, OUT batch_changes integer, OUT last_commit_bound pg_lsn)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_record_heartbeat';

-- Stores a remote slot's lag and retained WAL and, unless it is NULL, the result of the health query.
CREATE FUNCTION record_health_stats(source_db_id oid, lag_bytes bigint, retained_bytes bigint,
                                    new_health_stats jsonb) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    UPDATE source_db SET slot_lag_bytes = lag_bytes, retained_wal_bytes = retained_bytes,
                         health_stats = coalesce(new_health_stats, health_stats)
     WHERE id = source_db_id
       AND (new_health_stats IS NOT NULL
            OR (slot_lag_bytes, retained_wal_bytes) IS DISTINCT FROM (lag_bytes, retained_bytes));
END;

-- Deletes a source database from the catalog. Call it after dropping its slot and publication.
CREATE FUNCTION remove_source_database(source_db oid)
RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_remove_source_database';

-- Runs a packed Job of proto/scheduler.proto, in a worker's session.
CREATE PROCEDURE run_job(job bytea) LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_run_job';

-- Records that the job of `worker` failed with `error`.
CREATE FUNCTION fail_job(worker integer, error text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_fail_job';

-- After a batch has failed, marks for reload the table whose values could not be read.
CREATE FUNCTION invalidate_failed_relation(error text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_invalidate_failed_relation';

-- Waits a limited time for a fence request, and commits the fence. `fence_lsn` is the latest LSN after which
-- a fence has been committed.
CREATE PROCEDURE serve_fences(OUT fence_lsn pg_lsn) LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_serve_fences';

-- Stores a source database's error. `kind` is connection, engine, decoder or config; NULL arguments clear the
-- error. The failed attempt began after `fence_lsn`.
CREATE FUNCTION record_failure(source_db_id oid, message text, kind text, fence_lsn pg_lsn) RETURNS void LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    UPDATE source_db SET error = message, error_kind = kind, failed_lsn = fence_lsn
     WHERE id = source_db_id AND (error, failed_lsn) IS DISTINCT FROM (message, fence_lsn);
    UPDATE source_db SET last_decoder_error = message, last_decoder_error_at = now()
     WHERE id = source_db_id AND kind = 'decoder';
END;

-- Grants role `applier` EXECUTE on the routines that the applier calls.
CREATE FUNCTION grant_applier_privileges(applier regrole) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', string_agg('freshet.' || name, ', '), applier)
       FROM unnest('{apply_batch, apply_remote_catalog, assign_remote_task, attach, drop_slot, fail_job,
                     format_health_query, get_config_error, get_publication_ddl, get_source_database,
                     get_stream_config, invalidate_failed_relation, list_mapping_connections,
                     load_remote_rows, notify_status_changes, prepare_source_database, record_failure,
                     record_health_stats, record_heartbeat, record_publication_error,
                     remove_source_database, report_task_result, resume_stream, run_job, run_scheduler,
                     serve_fences, store_remote_catalog}'::text[]) name;
END $$;

-- Analyzes `input` if it is not empty and has no statistics. Plans need them before autovacuum would run.
CREATE FUNCTION ensure_statistics(input oid) RETURNS void LANGUAGE plpgsql
SET client_min_messages = error SET log_min_messages = error AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_statistic WHERE starelid = input) AND pg_relation_size(input) > 0
    THEN
        EXECUTE format('ANALYZE (SKIP_LOCKED) %s', input::regclass);
    END IF;
END $$;

-- Cancels the workers that refresh one of `obsolete`, and those that refresh one of `running` while DDL waits
-- for their lock on that table or on a source that is read in place. Returns those stream tables.
CREATE FUNCTION cancel_jobs(running oid[], obsolete oid[], lock_kind oid) RETURNS SETOF oid LANGUAGE sql
BEGIN ATOMIC
    WITH lock AS MATERIALIZED (
        SELECT * FROM pg_locks WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())),
    awaited AS MATERIALIZED (SELECT relation FROM lock WHERE NOT granted AND mode = 'AccessExclusiveLock'),
    holder AS MATERIALIZED (
        SELECT DISTINCT pid, relation FROM lock
         WHERE relation = ANY (running) AND granted AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
           AND pid IN (SELECT pid FROM lock WHERE locktype = 'advisory' AND objsubid::oid = lock_kind)
           AND (relation = ANY (obsolete) OR relation IN (TABLE awaited)
                OR pid IN (SELECT pid FROM lock JOIN awaited USING (relation)
                             LEFT JOIN pg_index ON indexrelid = relation
                            WHERE granted AND coalesce(indrelid, relation) IN (
                                SELECT leaf FROM leaf JOIN mirror USING (storage) WHERE is_in_place))))
    SELECT relation FROM holder WHERE pg_cancel_backend(pid);
END;

-- Drops the private tables in `storage`. Returns false if it skipped one that is in use or exceeds the lock
-- budget.
CREATE FUNCTION drop_private_tables(storage oid[]) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_drop_private_tables';

-- Deletes the catalog state of all stream tables and mirrors except `tables` and `mirrors`. Returns the
-- private tables that are then unused.
CREATE FUNCTION prune_state(tables oid[], mirrors oid[]) RETURNS oid[] LANGUAGE plpgsql AS $$
BEGIN
    WITH deleted AS (
        DELETE FROM freshet.table_state WHERE stream_table NOT IN (SELECT unnest(tables))
        RETURNING stream_table)
    DELETE FROM freshet.history WHERE stream_table = ANY (ARRAY(TABLE deleted));
    DELETE FROM freshet.leaf WHERE storage NOT IN (SELECT unnest(mirrors));
    DELETE FROM freshet.mirror WHERE storage NOT IN (SELECT unnest(mirrors));
    DELETE FROM freshet.buffer WHERE input NOT IN (SELECT unnest(tables || mirrors));
    DELETE FROM freshet.staged_change WHERE load_id NOT IN (SELECT load_id FROM freshet.leaf);
    PERFORM freshet.unpublish_unused_tables();
    RETURN ARRAY(
        SELECT oid FROM pg_class WHERE relnamespace = 'freshet_state'::regnamespace AND relkind = 'm'
        EXCEPT SELECT storage FROM freshet.mirror
        EXCEPT SELECT storage FROM freshet.buffer
        EXCEPT SELECT unnest(state_tables) FROM freshet.table_state);
END $$;

-- Drops the local slot, the publication and all derived state. The stream tables stay, and an applier would
-- rebuild that state. Returns the number of private tables left to drop in another transaction.
CREATE FUNCTION remove_derived_state() RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    IF NOT freshet.lock_engine() OR NOT freshet.drop_slot() THEN
        RAISE object_in_use
            USING MESSAGE = format('cannot remove derived state while an applier is running in database "%s"',
                                   current_database()),
                  HINT = 'Stop the applier first.';
    END IF;
    PERFORM freshet.drop_private_tables(freshet.prune_state('{}', '{}'));
    DELETE FROM freshet.published_table;
    DELETE FROM freshet.remote_catalog;
    SET LOCAL client_min_messages = warning;
    DROP PUBLICATION IF EXISTS freshet;
    RETURN cardinality(freshet.prune_state('{}', '{}'));
END $$;
