-- A dump of version 0.1 has each query as a view in freshet_state, and copies rows into these two
-- tables. Their triggers store the rows in the current format instead. Being unlogged keeps the
-- tables out of publications.

CREATE UNLOGGED TABLE definition (
    stream_table regclass, query_view regclass, schedule text, schedule_ms bigint, refresh_mode text,
    is_suspended boolean, settings text[], version bigint, reloads bigint, sources regclass[],
    reads_whole_rows boolean, strategy text, fallback_reason text, filled_at timestamptz);

CREATE UNLOGGED TABLE replica (server name, replica name);

-- Stores a row of 0.1 as a definition rule. Under these settings pg_get_viewdef loses no information.
CREATE FUNCTION import_definition(old definition) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 3 SET DateStyle = ISO
SET IntervalStyle = postgres SET standard_conforming_strings = on SET array_nulls = on
SET transform_null_equals = off SET xmloption = content AS $$
BEGIN
    INSERT INTO freshet.table_definition
    VALUES (old.stream_table, old.schedule, old.schedule_ms, old.refresh_mode, old.is_suspended,
            old.settings, 1, old.sources, old.strategy, old.fallback_reason, old.filled_at);
    PERFORM freshet.write_definition_rule(old.stream_table, pg_get_viewdef(old.query_view));
    EXECUTE format('DROP VIEW %s', old.query_view);
    PERFORM freshet.enforce_write_guard(old.stream_table);
END $$;

-- Imports the row in the comment of `view`, once the view has its query. One that depends on a primary
-- key is first restored as a placeholder, which has no reloptions.
CREATE FUNCTION import_query_view(view oid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM freshet.import_definition(obj_description(oid, 'pg_class')::freshet.definition) FROM pg_class
      WHERE oid = view AND relnamespace = 'freshet_state'::regnamespace AND reloptions IS NOT NULL
        AND obj_description(oid, 'pg_class') IS NOT NULL;
END $$;

-- Imports a restored row of `definition` or `replica`, and suppresses its insertion.
CREATE FUNCTION import_row() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET session_replication_role = origin AS $$
BEGIN
    IF TG_TABLE_NAME = 'replica' THEN
        PERFORM freshet.store_replica(NEW.server, NEW.replica, to_regrole(quote_ident(current_user)));
    ELSE
        EXECUTE format('COMMENT ON VIEW %s IS %L', NEW.query_view, NEW);
        PERFORM freshet.import_query_view(NEW.query_view);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER import_row BEFORE INSERT ON definition FOR EACH ROW EXECUTE FUNCTION import_row();
CREATE TRIGGER import_row BEFORE INSERT ON replica FOR EACH ROW EXECUTE FUNCTION import_row();
ALTER TABLE definition ENABLE ALWAYS TRIGGER import_row;
ALTER TABLE replica ENABLE ALWAYS TRIGGER import_row;

-- Such a dump also grants the applier's routines by the names and argument types that they had.
CREATE VIEW format_1_routine (name, argument_types, replacement) AS VALUES
    ('announce', 'jsonb', 'notify_status_changes'),
    ('apply', 'oid, bytea, pg_lsn, pg_lsn, bigint', 'apply_batch'),
    ('chore', 'oid', 'get_publication_ddl'),
    ('errand', 'oid', 'assign_remote_task'),
    ('follow_survey', 'oid', 'apply_remote_catalog'),
    ('forget_site', 'oid', 'remove_source_database'),
    ('heartbeat', 'oid, pg_lsn, bigint, pg_lsn', 'record_heartbeat'),
    ('load', 'oid, bigint, bytea, bytea, boolean', 'load_remote_rows'),
    ('note_chore', 'oid, text', 'record_publication_error'),
    ('note_failure', 'oid, text, text, pg_lsn', 'record_failure'),
    ('note_vitals', 'oid, bigint, bigint, jsonb', 'record_health_stats'),
    ('obstacle', 'oid', 'get_config_error'),
    ('orders', 'oid', 'get_stream_config'),
    ('prepare_site', 'oid, text, text, name', 'prepare_source_database'),
    ('readers', 'oid', 'list_mapping_connections'),
    ('recover', 'text', 'invalidate_failed_relation'),
    ('report', 'oid, bigint, boolean, text', 'report_task_result'),
    ('resume', 'oid, text, boolean, pg_lsn, pg_lsn', 'resume_stream'),
    ('site_details', 'oid', 'get_source_database'),
    ('stage_leaf', 'bigint, oid, oid, bigint', NULL),
    ('store_survey', 'oid, text, jsonb, text', 'store_remote_catalog'),
    ('tend', 'bigint', 'run_scheduler'),
    ('vitals_statement', '', 'format_health_query'),
    ('work', 'bigint, oid[], integer[]', 'run_job');

-- Each gets an empty placeholder, so that its GRANT succeeds.
DO $$
BEGIN
    EXECUTE (SELECT string_agg(format(CASE name WHEN 'work' THEN 'CREATE PROCEDURE %I(%s) BEGIN ATOMIC END'
                                                ELSE 'CREATE FUNCTION %I(%s) RETURNS void BEGIN ATOMIC END' END,
                                      name, argument_types), ';')
               FROM format_1_routine);
END $$;

-- It also names create_stream_table and alter_stream_table without their last parameter, if a user has changed
-- their privileges. A placeholder would make calls ambiguous, so they lose that parameter for the statement.
CREATE FUNCTION set_parameter_count(parameter_count int) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE pg_proc
       SET pronargs = parameter_count,
           proargtypes = array_to_string((proargtypes::oid[] || 'text'::regtype::oid)[:parameter_count - 1], ' ')::oidvector
     WHERE pronamespace = 'freshet'::regnamespace AND proname IN ('create_stream_table', 'alter_stream_table')
       AND pronargs <> parameter_count;
END;

CREATE FUNCTION accept_format_1_signature() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_query() ~ '(create|alter)_stream_table"?\s*\((?:[^,()]*,){4}[^,()]*\)' THEN
        PERFORM freshet.set_parameter_count(5);
    END IF;
END $$;

-- Moves each grant on a placeholder to its replacement. A placeholder has no initial privileges until
-- privileges.sql has revoked its default ones, which must not be moved.
CREATE FUNCTION import_grants() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statements text;
BEGIN
    PERFORM freshet.set_parameter_count(6);
    IF TG_TAG = 'REVOKE' THEN
        RETURN;
    END IF;
    -- Each GRANT fires this trigger again, so every REVOKE comes first.
    SELECT concat(string_agg(format('REVOKE ALL ON ROUTINE %s FROM %s CASCADE;', p.oid::regprocedure, grantee::regrole), ''),
                  string_agg(format('GRANT EXECUTE ON ROUTINE freshet.%s TO %s %s;', replacement, grantee::regrole,
                                    CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), '')
                      FILTER (WHERE replacement IS NOT NULL))
      INTO statements
      FROM freshet.format_1_routine
      JOIN pg_proc p ON (proname, pronamespace) = (name::name, 'freshet'::regnamespace)
      JOIN pg_init_privs ON (objoid, classoid) = (p.oid, 'pg_proc'::regclass), aclexplode(proacl)
     WHERE grantee NOT IN (0, proowner);
    EXECUTE statements;
END $$;

CREATE EVENT TRIGGER freshet_before_grant ON ddl_command_start WHEN TAG IN ('GRANT', 'REVOKE')
    EXECUTE FUNCTION accept_format_1_signature();
CREATE EVENT TRIGGER freshet_import_grants ON ddl_command_end WHEN TAG IN ('GRANT', 'REVOKE')
    EXECUTE FUNCTION import_grants();
ALTER EVENT TRIGGER freshet_before_grant ENABLE ALWAYS;
ALTER EVENT TRIGGER freshet_import_grants ENABLE ALWAYS;
