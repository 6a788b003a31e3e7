-- Copies what users stored with 0.1, and drops the rest. The applier derives private state again.

INSERT INTO server_replica TABLE freshet_0_1.replica;
INSERT INTO published_table TABLE freshet_0_1.listed;

-- The slots stay in use. Passwords are removed from the connection strings.
DELETE FROM source_db;
INSERT INTO source_db (id, stream_lsn, watermark_lsn, as_of, batch_lsn, name, server, server_name, database, plugin,
                       system, address)
SELECT id, position, covered, as_of, clock, name, server, server_name, database, plugin, system,
       CASE WHEN conninfo IS NOT NULL THEN format_address(ARRAY(
           SELECT pair[1] || '=' || regexp_replace(pair[2], '\\(.)', '\1', 'g')
             FROM regexp_matches(conninfo, $pattern$(\w+)='((?:[^'\\]|\\.)*)'$pattern$, 'g') pair)) END
  FROM freshet_0_1.site;

-- A table that is not continuous keeps its rows until its next refresh.
SELECT import_definition(ROW(
           d.stream_table, query_view, schedule, schedule_ms, refresh_mode, is_suspended, settings, 1, 0,
           sources, false, d.strategy, d.fallback_reason,
           CASE WHEN d.version IN (1, built_version) THEN coalesce(as_of, filled_at) END))
  FROM freshet_0_1.defined d LEFT JOIN freshet_0_1.table_state s ON s.stream_table = d.stream_table;

-- An inactive table with pending changes keeps its frontier, so that rebuilding a reader does not refresh it.
INSERT INTO table_state (stream_table, serial, version, built_version, frontier, applied_lsn, checked_lsn, as_of)
SELECT s.stream_table, serial, 1, 1, frontier, applied_lsn, checked_lsn, as_of
  FROM freshet_0_1.table_state s JOIN freshet_0_1.defined d ON d.stream_table = s.stream_table
 WHERE built_version = d.version AND (schedule = 'manual' OR is_suspended) AND NOT is_current;

-- Dropping every private table could overflow the lock table. Changing relkind removes them from
-- publications without a lock, and the applier drops those that exceed the lock budget here.
UPDATE pg_class SET relkind = 'm', relrowsecurity = false, relispopulated = false
 WHERE relnamespace = 'freshet_state'::regnamespace AND relkind = 'r';
SELECT drop_private_tables(ARRAY(SELECT oid FROM pg_class
                                  WHERE relnamespace = 'freshet_state'::regnamespace AND relkind = 'm'));

-- Grants the new routines to each applier role. A GRANT in this script counts as an initial privilege,
-- which dumps would omit, so pg_init_privs is restored afterwards.
DO $$
DECLARE
    initial_privileges pg_init_privs[] := ARRAY(
        SELECT i FROM pg_init_privs i JOIN pg_proc p ON (classoid, objoid) = (p.tableoid, p.oid)
         WHERE pronamespace = 'freshet'::regnamespace);
    applier oid;
BEGIN
    FOR applier IN
        SELECT grantee FROM pg_proc, aclexplode(proacl)
         WHERE oid = 'freshet_0_1.attach'::regproc AND grantee NOT IN (0, proowner)
    LOOP
        PERFORM grant_applier_privileges(applier);
        DELETE FROM pg_shdepend USING unnest(initial_privileges)
         WHERE (classid, objid, refobjid, deptype) = (classoid, objoid, applier, 'i')
           AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database());
    END LOOP;
    UPDATE pg_init_privs i SET initprivs = old.initprivs FROM unnest(initial_privileges) old
     WHERE (i.classoid, i.objoid) = (old.classoid, old.objoid);
END $$;

-- Fails if DROP SCHEMA ... CASCADE would drop an object of a user's.
DO $$
DECLARE
    dependents text := (
        SELECT string_agg(DISTINCT pg_describe_object(d.classid, d.objid, 0), ', ')
          FROM pg_depend d LEFT JOIN pg_rewrite r ON (r.tableoid, r.oid) = (d.classid, d.objid),
               pg_identify_object(d.refclassid, d.refobjid, 0) referenced,
               pg_identify_object(CASE WHEN ev_class IS NULL THEN d.classid ELSE 'pg_class'::regclass END,
                                  coalesce(ev_class, d.objid), 0) dependent
         WHERE d.deptype = 'n' AND d.refobjid >= 16384 AND referenced.schema = 'freshet_0_1'
           AND dependent.schema <> 'freshet_0_1');
BEGIN
    IF dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist
            USING MESSAGE = format('cannot update extension "freshet", because %s uses its internal objects', dependents),
                  HINT = 'Drop that, or make it use the documented views and functions.';
    END IF;
END $$;

DROP SCHEMA freshet_0_1 CASCADE;
