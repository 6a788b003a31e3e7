-- This database's publication and slot.

CREATE FUNCTION get_slot_name() RETURNS name LANGUAGE sql STABLE
RETURN (SELECT 'freshet_' || oid::text FROM pg_database WHERE datname = current_database());

-- Returns whether publication "freshet" includes `relation` or a partition ancestor, with no row filter or
-- column list. This is the plugin's test, on the current catalog. Scalar subqueries make the planner use
-- indexes.
CREATE FUNCTION is_published(relation oid) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM pg_publication p,
           unnest(relation || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(relation))) ancestor
     WHERE p.pubname = 'freshet'
       AND (p.puballtables
            OR (SELECT prqual IS NULL AND prattrs IS NULL FROM pg_publication_rel
                 WHERE prpubid = p.oid AND prrelid = ancestor)
            OR (SELECT true FROM pg_publication_namespace
                 WHERE pnpubid = p.oid
                   AND pnnspid = (SELECT relnamespace FROM pg_class WHERE oid = ancestor))));

CREATE FUNCTION get_qualified_name(relation oid) RETURNS text LANGUAGE sql STABLE
RETURN (pg_identify_object('pg_class'::regclass, relation, 0)).identity;

-- Adds `relation` to publication "freshet", and creates that if necessary, unless a user has removed the
-- table or dropped the publication. Returns whether the table is now published.
CREATE FUNCTION publish_table(relation oid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    publication pg_publication;
BEGIN
    IF EXISTS (SELECT FROM freshet.published_table WHERE (source_db, relid) = (0, relation)) THEN
        RETURN freshet.is_published(relation);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'freshet') THEN
        IF EXISTS (SELECT FROM freshet.published_table WHERE source_db = 0) THEN
            RETURN false;
        END IF;
        -- It publishes no operation, so a member needs no replica identity for UPDATE or DELETE.
        CREATE PUBLICATION freshet WITH (publish = '');
    END IF;
    SELECT * INTO publication FROM pg_publication WHERE pubname = 'freshet';
    IF NOT publication.puballtables AND NOT EXISTS (
        SELECT FROM pg_publication_rel WHERE prpubid = publication.oid AND prrelid = relation)
    THEN
        IF publication.pubupdate OR publication.pubdelete THEN
            RAISE 'cannot add table % to publication "freshet", which publishes updates or deletes',
                  freshet.get_qualified_name(relation)
                USING DETAIL = 'UPDATE and DELETE would fail if the table has no replica identity.',
                      HINT = $hint$Run: ALTER PUBLICATION freshet SET (publish = '')$hint$;
        END IF;
        EXECUTE format('ALTER PUBLICATION freshet ADD TABLE ONLY %s',
                       freshet.get_qualified_name(relation));
    END IF;
    INSERT INTO freshet.published_table VALUES (0, relation);
    RETURN freshet.is_published(relation);
END $$;

-- Removes the tables that no mirror reads from the publication, at most 50 per call, since each takes a lock.
-- If concurrent DDL conflicts, it changes nothing, and a later call retries.
CREATE FUNCTION unpublish_unused_tables() RETURNS void LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    unused_relids oid[] := ARRAY(SELECT relid FROM freshet.published_table WHERE source_db = 0
                          EXCEPT SELECT leaf FROM freshet.leaf LIMIT 50);
    table_list text;
BEGIN
    IF unused_relids = '{}' THEN
        RETURN;
    END IF;
    SELECT string_agg('ONLY ' || freshet.get_qualified_name(prrelid), ', ') INTO table_list
      FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
     WHERE pubname = 'freshet' AND prrelid = ANY (unused_relids);
    IF table_list IS NOT NULL THEN
        EXECUTE 'ALTER PUBLICATION freshet DROP TABLE ' || table_list;
    END IF;
    -- After a concurrent rename, the statement may have removed another table. If so, roll back.
    IF EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
                WHERE pubname = 'freshet' AND prrelid = ANY (unused_relids)) THEN
        RAISE undefined_table;
    END IF;
    DELETE FROM freshet.published_table WHERE source_db = 0 AND relid = ANY (unused_relids);
EXCEPTION WHEN lock_not_available OR undefined_table OR undefined_object OR invalid_schema_name THEN
    RETURN;
END $$;

-- Returns the xids, cast to oid, of the other open transactions that may have written `table_oid`.
CREATE FUNCTION list_writer_xids(table_oid oid) RETURNS oid[] LANGUAGE sql
RETURN (
    WITH granted_lock AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
    SELECT array_agg(xid_lock.transactionid::text::oid)
      FROM granted_lock xid_lock JOIN granted_lock table_lock USING (virtualtransaction)
     WHERE xid_lock.locktype = 'transactionid' AND xid_lock.mode = 'ExclusiveLock'
       AND xid_lock.pid IS DISTINCT FROM pg_backend_pid()
       AND table_lock.relation = table_oid AND table_lock.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
       AND table_lock.database = (SELECT oid FROM pg_database WHERE datname = current_database()));

-- Drops this database's replication slot, if it exists. Returns false if the slot is in use.
CREATE FUNCTION drop_slot() RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots
      WHERE slot_name = freshet.get_slot_name();
    RETURN true;
EXCEPTION WHEN object_in_use THEN
    RETURN false;
END $$;

