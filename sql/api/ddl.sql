-- Event triggers that keep the catalog consistent with DDL.

-- Keeps an applier from starting until this transaction ends. Returns false if one is running.
CREATE FUNCTION lock_engine() RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_lock_engine';

-- Returns whether the command is an ALTER TABLE with ADD COLUMN.
CREATE FUNCTION adds_column(pg_ddl_command) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_adds_column';

-- Returns whether Freshet itself is running alter_columns in this session.
CREATE FUNCTION is_altering_columns() RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_is_reshaping';

-- Warns about each unused remote slot, or each remote slot if `includes_in_use`. Only an applier can drop
-- one.
CREATE FUNCTION report_remaining_remote_slots(includes_in_use boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    slot record;
BEGIN
    FOR slot IN SELECT name, server_name FROM freshet.source_db
                      WHERE address IS NOT NULL AND (includes_in_use OR id NOT IN (SELECT source_db FROM freshet.leaf))
    LOOP
        RAISE WARNING 'replication slot "%" on server "%" was not dropped and retains WAL', slot.name, slot.server_name
            USING HINT = concat(
                CASE WHEN NOT includes_in_use
                     THEN 'While its user mapping exists, start the applier or run "freshet teardown". Otherwise: ' END,
                format('Run there: SELECT pg_drop_replication_slot(%1$L); DROP PUBLICATION %1$s', slot.name));
    END LOOP;
END $$;

-- Removes the write guard of a former stream table, and invalidates the stream tables that read it, which now
-- need a mirror of it instead of its change buffer.
CREATE FUNCTION convert_to_ordinary_table(target regclass) RETURNS void LANGUAGE plpgsql
SET client_min_messages = warning AS $$
BEGIN
    EXECUTE format('DROP TRIGGER IF EXISTS freshet_refuse_write ON %s', target);
    UPDATE pg_class SET relispopulated = true WHERE oid = target AND NOT relispopulated;
    PERFORM freshet.invalidate_definition(stream_table) FROM freshet.live_definition
      WHERE target::oid = ANY (freshet.list_read_relations(stream_table, false));
END $$;

-- Deletes the definitions of dropped stream tables. If a CASCADE dropped only the definition rule, it drops
-- the table too; an explicit DROP RULE leaves an ordinary table. Dropping the write guard forces a rebuild.
CREATE FUNCTION handle_drop() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped record;
BEGIN
    FOR dropped IN
        WITH object AS MATERIALIZED (SELECT * FROM pg_event_trigger_dropped_objects())
        DELETE FROM freshet.table_definition USING (
            SELECT objid, false FROM object WHERE classid = 'pg_class'::regclass AND objsubid = 0
            UNION ALL
            SELECT to_regclass(format('%I.%I', address_names[1], address_names[2])), original FROM object
             WHERE object_type = 'rule' AND address_names[3] = 'freshet_definition'
        ) dropped_definition (relid, keeps_table)
         WHERE stream_table = relid RETURNING stream_table, keeps_table
    LOOP
        CONTINUE WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = dropped.stream_table);
        IF NOT dropped.keeps_table THEN
            RAISE NOTICE 'drop cascades to stream table %', dropped.stream_table;
            EXECUTE format('DROP TABLE %s CASCADE', dropped.stream_table);
        ELSE
            PERFORM freshet.convert_to_ordinary_table(dropped.stream_table);
        END IF;
    END LOOP;

    -- If no applier is running, clean up here, or an unused slot would retain WAL.
    IF FOUND AND current_setting('transaction_isolation') = 'read committed'
       AND freshet.lock_engine()
    THEN
        PERFORM freshet.drop_private_tables(freshet.prune_state(
            ARRAY(SELECT stream_table FROM freshet.live_definition),
            ARRAY(SELECT unnest(inputs || target_inputs) FROM freshet.table_state
                   WHERE stream_table IN (SELECT stream_table FROM freshet.live_definition))));
        PERFORM freshet.drop_slot() WHERE NOT EXISTS (SELECT FROM freshet.leaf WHERE source_db = 0);
        PERFORM freshet.report_remaining_remote_slots(false);
    END IF;
    PERFORM freshet.invalidate_definition(stream_table)
       FROM pg_event_trigger_dropped_objects(), freshet.live_definition
      WHERE object_type = 'trigger' AND original
        AND address_names = (pg_identify_object_as_address('pg_class'::regclass, stream_table,
                                                           0)).object_names
                            || 'freshet_refuse_write'::text;
END $$;

-- Calls prepare_uninstall before a command that drops the extension.
CREATE FUNCTION handle_drop_extension() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_before_drop_extension';

-- Drops the publication and the slot, which DROP EXTENSION would not. A running applier drops its own slot.
-- Does nothing if stream tables exist and not `cascade`, since the drop will then fail.
CREATE FUNCTION prepare_uninstall(cascade boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT cascade AND EXISTS (SELECT FROM freshet.live_definition) THEN
        RETURN;
    END IF;
    -- Wait for the current batch, and keep the next from taking the locks that the drop needs.
    LOCK freshet.source_db;
    IF EXISTS (SELECT FROM pg_publication WHERE pubname = 'freshet') THEN
        DROP PUBLICATION freshet;
    END IF;
    IF NOT freshet.lock_engine() THEN
        RETURN;
    END IF;
    PERFORM freshet.report_remaining_remote_slots(true);
    IF NOT freshet.drop_slot() THEN
        RAISE WARNING 'could not drop replication slot "%" because it is in use', freshet.get_slot_name()
            USING DETAIL = 'The slot retains WAL until it is dropped.',
                  HINT = format('Run: SELECT pg_drop_replication_slot(%L)', freshet.get_slot_name());
    END IF;
END $$;

-- Raises an error if `altered` is a stream table that is now unlogged, lacks its definition rule, has a
-- parent or child, or has other columns than its query.
CREATE FUNCTION check_stream_table_invariants(altered oid, has_new_column boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        SELECT FROM freshet.table_definition d JOIN pg_class c ON c.oid = d.stream_table
         WHERE c.oid = altered
           AND (c.relpersistence <> 'p'
                OR NOT EXISTS (SELECT FROM pg_rewrite WHERE (ev_class, rulename) = (c.oid, 'freshet_definition'))
                OR (has_new_column AND NOT freshet.is_altering_columns())
                OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid OR inhparent = c.oid)
                OR ARRAY(SELECT type FROM freshet.list_table_columns(c.oid) ORDER BY column_index)
                   <> ARRAY(SELECT type FROM freshet.describe_query_columns(c.oid) ORDER BY column_index)))
    THEN
        RAISE wrong_object_type
            USING MESSAGE = format('cannot alter stream table %s: unsupported change', altered::regclass),
                  DETAIL = 'A stream table must keep its query''s columns and its rule "freshet_definition", '
                           'be logged, and have no parent or child table.',
                  HINT = 'Change its query with freshet.alter_stream_table.';
    END IF;
END $$;

-- If the write guard trigger of `target` is disabled, forces a rebuild, since writes may have bypassed it.
-- After ENABLE TRIGGER, which leaves it inactive for the replica role, sets it to ENABLE ALWAYS.
CREATE FUNCTION enforce_write_guard(target regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    state "char" := (SELECT tgenabled FROM pg_trigger WHERE (tgrelid, tgname) = (target, 'freshet_refuse_write'));
BEGIN
    IF state IN ('D', 'R') THEN
        PERFORM freshet.invalidate_definition(target);
    ELSIF state = 'O' THEN
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER freshet_refuse_write', target);
    END IF;
END $$;

-- Rejects a foreign key that this transaction added to `altered` if it involves a stream table: a refresh may
-- delete and reinsert a row, which would fire the key's ON DELETE action. A restore, recognized by
-- check_function_bodies = off, keeps the key, and the stream table is blocked.
CREATE FUNCTION check_new_foreign_keys(altered oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    key record;
BEGIN
    FOR key IN
        SELECT conname, stream_table FROM pg_constraint c
          JOIN freshet.table_definition ON stream_table IN (conrelid, confrelid)
         WHERE conrelid = altered AND contype = 'f' AND age(c.xmin) <= 0
    LOOP
        IF current_setting('check_function_bodies')::boolean THEN
            RAISE wrong_object_type
                USING MESSAGE = format('foreign key "%s" cannot involve stream table %s',
                                       key.conname, key.stream_table),
                      DETAIL = 'As for a materialized view, a refresh may delete any row.',
                      HINT = 'Reference the table that its query reads.';
        END IF;
        RAISE WARNING 'stream table % is blocked: %', key.stream_table, freshet.get_table_conflict(key.stream_table);
        PERFORM freshet.invalidate_definition(key.stream_table);
    END LOOP;
END $$;

-- Rejects a row-level BEFORE trigger on a stream table. Creating the write guard forces a rebuild: writes may
-- have preceded it, and in a restore it signals that the table is ready.
CREATE FUNCTION handle_create_trigger() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_trigger pg_trigger;
BEGIN
    FOR new_trigger IN
        SELECT t.* FROM pg_event_trigger_ddl_commands()
          JOIN pg_trigger t ON classid = 'pg_trigger'::regclass AND t.oid = objid
          JOIN freshet.table_definition ON stream_table = tgrelid
    LOOP
        IF new_trigger.tgname = 'freshet_refuse_write' THEN
            PERFORM freshet.invalidate_definition(new_trigger.tgrelid),
                    freshet.enforce_write_guard(new_trigger.tgrelid);
        ELSIF new_trigger.tgtype & 3 = 3 THEN
            RAISE wrong_object_type
                USING MESSAGE = format('stream table %s cannot have row-level BEFORE trigger "%s"',
                                       new_trigger.tgrelid::regclass, new_trigger.tgname),
                      DETAIL = 'The trigger could make the table differ from the result of its query.',
                      HINT = 'Use an AFTER trigger.';
        END IF;
    END LOOP;
END $$;

-- Registers restored definitions, and rejects DDL that breaks a stream table or creates a cycle. DDL on the
-- objects that a query reads is detected by the engine instead, through fingerprints.
CREATE FUNCTION handle_alter() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    altered record;
BEGIN
    FOR altered IN
        SELECT DISTINCT c.oid, relkind, rulename, freshet.adds_column(command)
          FROM pg_event_trigger_ddl_commands()
          LEFT JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
          JOIN pg_class c ON c.oid = CASE WHEN classid = 'pg_class'::regclass THEN objid ELSE ev_class END
    LOOP
        IF altered.rulename = 'freshet_definition' THEN
            PERFORM freshet.register_definition_rule(altered.oid);
        ELSIF altered.relkind = 'v' THEN
            PERFORM freshet.import_query_view(altered.oid);
            PERFORM freshet.check_dependency_cycle(altered.oid) WHERE EXISTS (TABLE freshet.table_definition)
                AND EXISTS (SELECT FROM freshet.query_dependency
                             WHERE (refclassid, refobjid) = ('pg_class'::regclass, altered.oid));
        ELSIF EXISTS (TABLE freshet.table_definition) THEN
            PERFORM freshet.check_stream_table_invariants(relid, altered.adds_column)
               FROM (SELECT altered.oid UNION
                     SELECT inhrelid FROM pg_inherits WHERE inhparent = altered.oid UNION
                     SELECT inhparent FROM pg_inherits WHERE inhrelid = altered.oid) t (relid);
            PERFORM freshet.check_new_foreign_keys(altered.oid), freshet.enforce_write_guard(altered.oid);
        END IF;
    END LOOP;
END $$;

-- Invalidates each stream table that a subscription writes to, so that the engine blocks it. Logical
-- replication fires no statement trigger, so the write guard would not reject those writes.
CREATE FUNCTION handle_subscription() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshet.invalidate_definition(srrelid)
       FROM pg_subscription_rel JOIN freshet.table_definition ON stream_table = srrelid;
END $$;

-- Keeps REFRESH MATERIALIZED VIEW, and commands that can drop a type, from damaging private tables.
CREATE FUNCTION protect_private_relations() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_protect_private_relations';

-- Forces a rebuild of a rewritten stream table: ALTER COLUMN ... USING can change its rows without changing
-- its column types.
CREATE FUNCTION handle_rewrite() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshet.invalidate_definition(pg_event_trigger_table_rewrite_oid());
END $$;

CREATE EVENT TRIGGER freshet_on_drop ON sql_drop EXECUTE FUNCTION handle_drop();
CREATE EVENT TRIGGER freshet_on_rewrite ON table_rewrite EXECUTE FUNCTION handle_rewrite();
CREATE EVENT TRIGGER freshet_on_alter ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE', 'ALTER TABLE',
                 'CREATE SCHEMA', 'CREATE VIEW', 'CREATE RULE', 'ALTER RULE')
    EXECUTE FUNCTION handle_alter();
CREATE EVENT TRIGGER freshet_on_trigger ON ddl_command_end WHEN TAG IN ('CREATE TRIGGER')
    EXECUTE FUNCTION handle_create_trigger();
CREATE EVENT TRIGGER freshet_before_drop_extension ON ddl_command_start
    WHEN TAG IN ('DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED') EXECUTE FUNCTION handle_drop_extension();
CREATE EVENT TRIGGER freshet_on_subscription ON ddl_command_end
    WHEN TAG IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION') EXECUTE FUNCTION handle_subscription();
CREATE EVENT TRIGGER freshet_protect_private_relations ON ddl_command_start
    WHEN TAG IN ('REFRESH MATERIALIZED VIEW', 'DROP COLLATION', 'DROP DOMAIN', 'DROP EXTENSION',
                 'DROP FOREIGN TABLE', 'DROP FUNCTION', 'DROP MATERIALIZED VIEW', 'DROP OWNED',
                 'DROP ROUTINE', 'DROP SCHEMA', 'DROP TABLE', 'DROP TYPE', 'DROP VIEW')
    EXECUTE FUNCTION protect_private_relations();
ALTER EVENT TRIGGER freshet_on_subscription ENABLE ALWAYS;
ALTER EVENT TRIGGER freshet_protect_private_relations ENABLE ALWAYS;
ALTER EVENT TRIGGER freshet_on_trigger ENABLE ALWAYS;
ALTER EVENT TRIGGER freshet_before_drop_extension ENABLE ALWAYS;
ALTER EVENT TRIGGER freshet_on_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER freshet_on_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER freshet_on_alter ENABLE ALWAYS;
