-- Revokes all privileges, including those from default privileges, and grants public_names to PUBLIC. An
-- object that an update script replaced already has initial privileges, and is skipped to keep its ACL.
DO $$
DECLARE
    public_names name[] := '{source_status, stream_tables, applier_status, refresh_history,
        create_stream_table, drop_stream_table, sync, locator, refuse_write, check_is_stream_table,
        get_applier_state, get_local_config_error, can_see_errors, can_see_source_error, get_slot_name, is_published,
        get_qualified_name, is_binary_equal, alter_stream_table, refresh_stream_table, check_dependent_tables,
        alter_columns, list_dependent_ddl, describe_blocking_table, is_viewer_trusted, explain_stream_table,
        verify_stream_table, health_check, set_replica, get_plugin_config_error, lacks_identity,
        format_identity_hint, metrics, stream_table_options, check_relative_time, get_table_conflict,
        get_stream_wait, list_relation_waits, format_blocker_query, get_xmin_age}';
    grantees text := (
        SELECT string_agg(grantee, ', ') FROM (
            SELECT 'PUBLIC' UNION
            SELECT acl.grantee::regrole::text FROM pg_default_acl, aclexplode(defaclacl) acl
             WHERE acl.grantee NOT IN (0, to_regrole(quote_ident(current_user)))) g (grantee));
    object record;
BEGIN
    FOR object IN
        SELECT o.* FROM (
            SELECT tableoid, oid, proname, 'EXECUTE', 'ROUTINE ' || oid::regprocedure FROM pg_proc
             WHERE pronamespace = 'freshet'::regnamespace
            UNION ALL
            SELECT tableoid, oid, relname, 'SELECT', 'TABLE ' || oid::regclass FROM pg_class
             WHERE relnamespace = 'freshet'::regnamespace AND relkind IN ('r', 'v', 'm')
        ) o (class, oid, name, privilege, identity)
          JOIN pg_depend ON (classid, objid, deptype) = (class, oid, 'e')
         WHERE NOT EXISTS (SELECT FROM pg_init_privs WHERE (classoid, objoid) = (class, oid))
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', object.identity, grantees);
        IF object.name = ANY (public_names) THEN
            EXECUTE format('GRANT %s ON %s TO PUBLIC', object.privilege, object.identity);
        END IF;
    END LOOP;
    EXECUTE format('REVOKE ALL ON SCHEMA freshet_state FROM %1$s; REVOKE CREATE ON SCHEMA freshet FROM %1$s',
                   grantees);
END $$;

-- The entry points that write the catalog need its INSTEAD OF triggers to fire.
DO $$
DECLARE
    entry_point regprocedure;
BEGIN
    FOR entry_point IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'freshet'::regnamespace AND provolatile = 'v'
           AND (prosecdef OR proname IN ('abandon_slot', 'remove_derived_state'))
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET session_replication_role = origin', entry_point);
    END LOOP;
END $$;
