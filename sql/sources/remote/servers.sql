-- Reads a remote source's address and credentials from postgres_fdw's objects.

-- Returns the value of option `name` in an array of name=value strings, or NULL.
CREATE FUNCTION get_option(options text[], name text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT option_value FROM pg_options_to_table(options) WHERE option_name = name);

-- Always quotes `name`, because the remote server's version may have other keywords.
CREATE FUNCTION quote_remote_identifier(name text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN '"' || replace(name, '"', '""') || '"';

-- Each foreign table, with its remote table's schema, name and quoted qualified name (`label`).
CREATE VIEW foreign_table AS
SELECT ftrelid AS relid, ftserver AS server, schema, name,
       quote_remote_identifier(schema) || '.' || quote_remote_identifier(name) AS label
  FROM pg_foreign_table JOIN pg_class c ON c.oid = ftrelid JOIN pg_namespace n ON n.oid = relnamespace,
       coalesce(get_option(ftoptions, 'schema_name'), nspname::text) schema,
       coalesce(get_option(ftoptions, 'table_name'), relname::text) name;

-- Returns the options of the user mapping for `role`, or else for PUBLIC, or NULL if neither exists.
CREATE FUNCTION get_mapping_options(server oid, role oid) RETURNS text[] LANGUAGE sql STABLE
RETURN (SELECT coalesce(umoptions, '{}') FROM pg_user_mapping
         WHERE umserver = server AND umuser IN (role, 0) ORDER BY umuser DESC LIMIT 1);

-- Formats `options` as a libpq connection string, without those that are specific to postgres_fdw.
CREATE FUNCTION format_connection_options(options text[]) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT coalesce(string_agg(format('%s=''%s''', option_name,
                                          regexp_replace(option_value, '([\\''])', '\\\1', 'g')),
                                   ' ' ORDER BY option_name), '')
          FROM pg_options_to_table(options)
         WHERE option_name <> ALL (ARRAY[
             'analyze_sampling', 'application_name', 'async_capable', 'batch_size', 'extensions',
             'fdw_startup_cost', 'fdw_tuple_cost', 'fetch_size', 'keep_connections',
             'parallel_abort', 'parallel_commit', 'password_required', 'truncatable', 'updatable',
             'use_remote_estimate', 'use_scram_passthrough']));

-- Returns a connection string that is safe to store: it has only the options known to hold no secret.
CREATE FUNCTION format_address(options text[]) RETURNS text LANGUAGE sql IMMUTABLE
RETURN format_connection_options(ARRAY(
    SELECT option FROM unnest(options) option
     WHERE split_part(option, '=', 1) = ANY ('{channel_binding, connect_timeout, dbname, gssencmode, host,
         hostaddr, krbsrvname, passfile, port, require_auth, service, sslcert, sslcrl, sslcrldir, sslkey,
         sslmode, sslnegotiation, sslrootcert, target_session_attrs, user}')));

-- Returns the connection string of `role` for `server`, without secrets.
CREATE FUNCTION get_address(server oid, role oid) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format_address(srvoptions || get_mapping_options(server, role))
          FROM pg_foreign_server WHERE oid = server);

-- Returns `address` with the secrets of a user mapping that still has that address, or else unchanged.
CREATE FUNCTION get_conninfo(address text) RETURNS text LANGUAGE sql STABLE STRICT
RETURN coalesce(
    (SELECT format_connection_options(srvoptions || umoptions)
       FROM pg_user_mapping m JOIN pg_foreign_server s ON s.oid = umserver
      WHERE format_address(srvoptions || umoptions) = address
      ORDER BY s.oid IN (SELECT server FROM source_db) DESC, m.oid LIMIT 1), address);

-- Returns the connection string of `role` for `server`, or else `config_error`. As in postgres_fdw, a
-- non-superuser must supply a password and the server must request it (`needs_password`), unless the user
-- mapping sets password_required to false.
CREATE FUNCTION get_credentials(server oid, role oid, OUT conninfo text, OUT needs_password boolean,
                                OUT config_error text) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, freshet, pg_temp AS $$
#variable_conflict use_column
BEGIN
    SELECT CASE WHEN config_error IS NULL
                THEN format_connection_options(srvoptions) || ' ' || format_connection_options(mapping) END,
           needs_password, config_error
      FROM pg_foreign_server s, pg_roles r, get_mapping_options(server, role) mapping,
           LATERAL (SELECT NOT rolsuper
                           AND get_option(mapping, 'password_required')::boolean IS NOT FALSE)
               rule (needs_password),
           LATERAL (SELECT CASE
               WHEN mapping IS NULL THEN
                   format('role %1$I has no user mapping for server %2$I. Run: CREATE USER MAPPING '
                          'FOR %1$I SERVER %2$I OPTIONS (user ''...'', password ''...'')',
                          rolname, srvname)
               WHEN needs_password AND coalesce(get_option(mapping, 'password'), '') = '' THEN
                   format('role %I is not a superuser, so its user mapping for server %I must have '
                          'a password', rolname, srvname) END) failure (config_error)
     WHERE s.oid = server AND r.oid = role
      INTO conninfo, needs_password, config_error;
END $$;

-- Returns the ID of the source database of `foreign_table`, and creates its row if necessary. Foreign servers
-- with the same address share a source database, and so a slot.
CREATE FUNCTION ensure_source_database(foreign_table oid, role oid) RETURNS oid LANGUAGE plpgsql AS $$
DECLARE
    foreign_server pg_foreign_server := (SELECT s FROM pg_foreign_server s
                                JOIN pg_foreign_table ON ftserver = s.oid
                               WHERE ftrelid = foreign_table);
    dbname text := coalesce(freshet.get_option(foreign_server.srvoptions, 'dbname'),
                            freshet.get_option(freshet.get_mapping_options(foreign_server.oid, role), 'user'), '');
    token text := right(gen_random_uuid()::text, 12);
    found_id oid;
BEGIN
    SELECT id INTO found_id FROM freshet.source_db JOIN pg_foreign_server s ON s.oid = server
     WHERE database = dbname
       AND freshet.format_connection_options(srvoptions) = freshet.format_connection_options(foreign_server.srvoptions)
     ORDER BY id LIMIT 1;
    IF NOT FOUND THEN
        INSERT INTO freshet.source_db (id, name, server, server_name, database)
        VALUES (('x' || left(token, 7))::bit(28)::int + 1, 'freshet_' || token, foreign_server.oid,
                foreign_server.srvname, dbname)
        RETURNING id INTO found_id;
    END IF;
    RETURN found_id;
END $$;

-- Each foreign table of each mirror. `mapping` identifies a user mapping as "<server OID>/<role OID>".
CREATE VIEW foreign_root AS
SELECT l.storage, l.leaf, l.source_db, m.source, m.attnums, m.role, f.server, f.schema, f.name, f.label,
       format('%s/%s', f.server, m.role) AS mapping
  FROM leaf l JOIN mirror m USING (storage) JOIN foreign_table f ON f.relid = l.leaf
 WHERE l.source_db <> 0 AND l.remote = 0;

CREATE FUNCTION set_replica(server name, replica name) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_set_replica';

-- Implements set_replica: sets the replica of `server_name`, or removes it if `replica_name` is NULL.
-- `caller` must own the server.
CREATE FUNCTION store_replica(server_name name, replica_name name, caller oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_has_role(caller, (SELECT srvowner FROM pg_foreign_server WHERE srvname = server_name), 'USAGE')
    THEN
        RAISE insufficient_privilege
            USING MESSAGE = format('must be owner of foreign server %I', server_name);
    END IF;
    DELETE FROM freshet.server_replica WHERE server = server_name;
    INSERT INTO freshet.server_replica SELECT server_name, replica_name WHERE replica_name IS NOT NULL;
    -- The definition rules carry the setting into dumps. The UPDATE locks the definitions and notifies the
    -- engine.
    UPDATE freshet.table_definition SET version = version;
    PERFORM freshet.write_definition_rule(stream_table) FROM freshet.live_definition;
END $$;

-- Makes the applier remove a source database without dropping its slot, for a server that is permanently
-- unreachable.
CREATE FUNCTION abandon_slot(slot_name name) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE source_db SET address = NULL WHERE name = slot_name;
END;
