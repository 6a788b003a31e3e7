-- Names the process, prepared transaction or replication slot that a refresh is waiting for.

-- Returns a query, for any server, that describes each transaction with a lock that meets `condition`. In
-- `condition`, `held` is that lock, and `xid_lock` is the transaction's lock on its own xid, if it has one.
CREATE FUNCTION format_lock_holder_query(condition text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN format($query$
WITH lock AS MATERIALIZED (TABLE pg_locks)
SELECT DISTINCT held.relation, held.mode, a.xact_start AS started_at,
       CASE WHEN held.pid IS NULL
            THEN format('prepared transaction %%1$L in database %%2$I. Run there: COMMIT PREPARED %%1$L',
                        p.gid, p.database)
            WHEN a.wait_event = 'SyncRep'
            THEN format('process %%s, whose commit waits for a synchronous standby. Start that standby, or '
                        'change synchronous_standby_names', held.pid)
            ELSE format('the open transaction of process %%1$s%%2$s. '
                        'End it, or run: SELECT pg_terminate_backend(%%1$s)',
                        held.pid, ' in database ' || quote_ident(a.datname)) END AS description
  FROM lock held
  LEFT JOIN lock xid_lock ON xid_lock.virtualtransaction = held.virtualtransaction
                        AND xid_lock.locktype = 'transactionid' AND xid_lock.mode = 'ExclusiveLock'
  LEFT JOIN pg_stat_activity a ON a.pid = held.pid
  LEFT JOIN pg_prepared_xacts p ON p.transaction = xid_lock.transactionid
 WHERE held.granted AND (held.pid IS NOT NULL OR p.gid IS NOT NULL)
   AND (held.relation IS NULL OR held.database = (SELECT oid FROM pg_database WHERE datname = current_database()))
   AND %s
$query$, condition);

-- Returns a query that describes the transaction whose lock has blocked process `pid` for more than 250 ms.
CREATE FUNCTION format_blocker_query(pid integer) RETURNS text LANGUAGE sql IMMUTABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN format('SELECT description FROM (%s) holder LIMIT 1', format_lock_holder_query(format($condition$
    EXISTS (SELECT FROM lock awaited
             WHERE pid = %1$s AND NOT granted AND waitstart < clock_timestamp() - interval '250 ms'
               AND (locktype, relation, transactionid, classid, objid) IS NOT DISTINCT FROM
                   (held.locktype, held.relation, held.transactionid, held.classid, held.objid))
    AND coalesce(held.pid, 0) IN (SELECT unnest(pg_blocking_pids(%1$s)))$condition$, pid)));

-- Describes the transaction or standby that the local walsender or the applier is waiting for, or returns
-- NULL.
CREATE FUNCTION get_stream_wait() RETURNS text LANGUAGE plpgsql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    slot pg_replication_slots := (SELECT s FROM pg_replication_slots s WHERE slot_name = freshet.get_slot_name());
    applier record := freshet.get_applier_state();
    waiter record;
    blocker text;
BEGIN
    FOR waiter IN
        SELECT * FROM pg_stat_get_activity(NULL)
         WHERE pid IN (slot.active_pid, applier.pid)
           AND (wait_event_type = 'Lock' OR wait_event = 'WaitForStandbyConfirmation')
    LOOP
        IF waiter.wait_event_type = 'Lock' THEN
            EXECUTE freshet.format_blocker_query(waiter.pid) INTO blocker;
        ELSE
            SELECT format('physical replication slot %s in synchronized_standby_slots. Start its standby, '
                          'or remove the slot from that setting', string_agg(name, ', ')) INTO blocker
              FROM regexp_split_to_table(lower(current_setting('synchronized_standby_slots')), '[\s",]+') name
              LEFT JOIN pg_replication_slots s ON slot_name = name
             WHERE name <> '' AND (restart_lsn >= pg_current_wal_flush_lsn()) IS NOT TRUE
               AND (active IS NOT TRUE OR applier.as_of < clock_timestamp() - interval '3 s')
            HAVING count(*) > 0;
        END IF;
        IF blocker IS NOT NULL THEN
            RETURN CASE WHEN waiter.pid = applier.pid THEN 'the applier'
                        WHEN slot.confirmed_flush_lsn IS NULL THEN 'the creation of replication slot ' || slot.slot_name
                        ELSE 'replication slot ' || slot.slot_name END || ' waits for ' || blocker;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Returns each source whose load, and each stream table whose refresh, waits for a transaction, with the
-- reason. It ignores transactions that began less than `min_age` ago.
CREATE FUNCTION list_relation_waits(min_age interval DEFAULT '1 s') RETURNS TABLE (relid oid, reason text)
LANGUAGE plpgsql STABLE ROWS 1 SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_is_in_recovery() OR NOT EXISTS (
        SELECT FROM freshet.live_definition d LEFT JOIN freshet.table_state s ON s.stream_table = d.stream_table
         WHERE (is_current AND built_version = d.version) IS NOT TRUE
        UNION ALL SELECT FROM freshet.mirror WHERE NOT is_consistent)
    THEN
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($query$
        WITH holder AS MATERIALIZED (
            SELECT * FROM (%s) h WHERE (started_at > clock_timestamp() - $1) IS NOT TRUE),
        load_wait (source, started_at, reason) AS (
            SELECT source, started_at,
                   format('the load of %%s waits for %%s', freshet.get_qualified_name(leaf), description)
              FROM freshet.leaf JOIN freshet.mirror USING (storage) JOIN holder ON relation = leaf
             WHERE source_db = 0 AND stage <> 'loaded' AND (stage = 'new' OR mode = 'AccessExclusiveLock')
            UNION ALL
            SELECT source, NULL,
                   format('the load of %%s on server %%I waits for %%s', remote_name, server_name, wait_reason)
              FROM freshet.leaf JOIN freshet.mirror USING (storage) JOIN freshet.source_db s ON s.id = leaf.source_db
             WHERE stage = 'new' AND wait_reason IS NOT NULL),
        lagging AS MATERIALIZED (
            SELECT d.stream_table::oid,
                   d.stream_table::oid || d.sources::oid[] || s.target_inputs || s.state_tables AS relations
              FROM freshet.live_definition d LEFT JOIN freshet.table_state s ON s.stream_table = d.stream_table
             WHERE (is_current AND built_version = d.version) IS NOT TRUE AND NOT is_suspended)
        SELECT DISTINCT ON (relid) relid, reason FROM (
            TABLE load_wait
            UNION ALL
            SELECT stream_table, started_at, reason FROM load_wait JOIN freshet.table_source USING (source)
            UNION ALL
            SELECT stream_table, started_at,
                   format('its refresh needs a lock on %%s, and waits for %%s',
                          freshet.get_qualified_name(relation), description)
              FROM lagging JOIN holder ON relation = ANY (relations)
             WHERE mode = 'AccessExclusiveLock'
                OR (relation = stream_table AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock'))
        ) wait (relid, started_at, reason) ORDER BY relid, started_at NULLS FIRST$query$,
        freshet.format_lock_holder_query($condition$
            held.mode NOT IN ('AccessShareLock', 'RowShareLock') AND held.relation IS NOT NULL
            AND (held.mode <> 'RowExclusiveLock' OR xid_lock.transactionid IS NOT NULL)
            AND a.application_name IS DISTINCT FROM 'freshet'$condition$))
        USING min_age;
END $$;
