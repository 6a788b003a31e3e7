-- A publication FOR ALL TABLES includes an extension's tables, but no materialized view. So each table of
-- catalog_tables.sql is replaced by a materialized view <name>_storage, and a view <name> whose trigger
-- writes to it. See catalog_rows.c and private_access.c.

CREATE FUNCTION get_heap_routine(internal) RETURNS table_am_handler
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_get_heap_routine';
CREATE ACCESS METHOD freshet_heap TYPE TABLE HANDLER get_heap_routine;

-- INSTEAD OF trigger of each catalog view. It applies the change to <name>_storage.
CREATE FUNCTION write_catalog_row() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_write_catalog_row';

DO $$
DECLARE
    t record;
BEGIN
    FOR t IN
        SELECT relname AS name, relname || '_storage' AS storage,
               'WITH (' || array_to_string(reloptions, ', ') || ')' AS options,
               string_agg(format('NULL::%s AS %I', atttypid::regtype, attname), ', ' ORDER BY attnum) AS columns,
               string_agg(quote_ident(attname), ', ' ORDER BY attnum)
                   FILTER (WHERE attnum = ANY (conkey)) AS key,
               string_agg(format('ALTER %I SET DEFAULT %s', attname, pg_get_expr(adbin, adrelid)), ', ')
                   FILTER (WHERE atthasdef) AS defaults
          FROM pg_class c
          JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
          JOIN pg_depend d ON (d.classid, d.objid, d.deptype) = ('pg_class'::regclass, c.oid, 'e')
          LEFT JOIN pg_attrdef ON (adrelid, adnum) = (c.oid, attnum)
          LEFT JOIN pg_constraint ON conrelid = c.oid AND contype = 'p'
         WHERE relnamespace = 'freshet'::regnamespace AND relkind = 'r'
         GROUP BY relname, reloptions
    LOOP
        EXECUTE format('DROP TABLE %I', t.name);
        EXECUTE format('CREATE MATERIALIZED VIEW %I USING freshet_heap %s AS SELECT %s WHERE false',
                       t.storage, t.options, t.columns);
        EXECUTE format('ALTER TABLE %I REPLICA IDENTITY FULL', t.storage);
        EXECUTE format('CREATE VIEW %I AS TABLE %I', t.name, t.storage);
        EXECUTE format('CREATE TRIGGER write_row INSTEAD OF INSERT OR UPDATE OR DELETE ON %I '
                       'FOR EACH ROW EXECUTE FUNCTION write_catalog_row()', t.name);
        IF t.key IS NOT NULL THEN
            EXECUTE format('CREATE UNIQUE INDEX ON %I (%s)', t.storage, t.key);
        END IF;
        IF t.defaults IS NOT NULL THEN
            EXECUTE format('ALTER VIEW %I %s', t.name, t.defaults);
        END IF;
    END LOOP;
END $$;

ALTER MATERIALIZED VIEW staged_change_storage ALTER rows SET STORAGE EXTERNAL;

-- With session_replication_role = replica, the INSTEAD OF triggers would not fire. The setting is restored
-- when the script ends.
SET LOCAL session_replication_role = origin;
INSERT INTO format SELECT 2, system_identifier FROM pg_control_system();
INSERT INTO source_db (id) VALUES (0);

-- The definitions whose table exists. A DROP under a snapshot older than the stream table cannot see its row
-- in table_definition, and so does not delete it.
CREATE VIEW live_definition AS SELECT * FROM table_definition WHERE stream_table IN (SELECT oid FROM pg_class);

-- After pg_upgrade, detected by a new system identifier, deletes the dependencies of private tables' rules on
-- their column types. With those, DROP TYPE ... CASCADE would reach a member of the extension, and drop the
-- whole extension.
CREATE FUNCTION remove_restored_dependencies() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE freshet.format f SET system_identifier = c.system_identifier
      FROM pg_control_system() c WHERE f.system_identifier <> c.system_identifier;
    IF FOUND THEN
        DELETE FROM pg_depend USING pg_rewrite r JOIN pg_class c ON c.oid = ev_class
         WHERE (classid, objid, deptype) = ('pg_rewrite'::regclass, r.oid, 'n')
           AND relnamespace = 'freshet_state'::regnamespace AND relkind = 'm';
    END IF;
END $$;
