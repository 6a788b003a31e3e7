-- A remote server's stream reports no DDL, or not all of it. So before each batch the applier polls the
-- remote catalog, and stores the result here if it has changed.

-- Returns the query that polls a remote catalog for the tables in `schemas` and `tables`, their inheritors,
-- the server's settings, and the slot and publication called `name`. The query locks no table and needs no
-- privilege. Its $1 is the digest of the last result; an unchanged result is returned as NULL.
-- A non-ASCII column name may have no equivalent in this database's encoding, so such a column is reported
-- only if it is in `column_names` or in the row key.
CREATE FUNCTION format_catalog_poll_query(name name, labels text[], schemas text[], tables text[],
                                          column_names text[])
RETURNS text LANGUAGE sql IMMUTABLE
RETURN format($query$
WITH RECURSIVE inheritor (label, oid, is_root) AS (
    SELECT label, c.oid, true FROM unnest(%2$L::text[], %3$L::name[], %4$L::name[]) w (label, schema, name)
      JOIN pg_namespace n ON nspname = schema JOIN pg_class c ON (relname, relnamespace) = (name, n.oid)
    UNION
    SELECT label, inhrelid, false FROM inheritor JOIN pg_inherits ON inhparent = oid
     WHERE NOT inhdetachpending),
publication AS (SELECT xmin, * FROM pg_publication WHERE pubname = %1$L),
slot AS (SELECT * FROM pg_replication_slots WHERE slot_name = %1$L),
polled_table AS (
    SELECT label, is_root, c.oid, relkind AS kind, relpersistence = 'p' AS is_logged,
           format('%%s.%%I', relnamespace::regnamespace, relname) AS name,
           relfilenode AS filenode, reltuples AS rows, row_security_active(c.oid) AS is_restricted,
           relreplident = 'f' AS is_full, key.*,
           (SELECT coalesce(r.oid, p.oid) FROM publication p
              LEFT JOIN pg_publication_rel r ON (prrelid, prpubid) = (c.oid, p.oid)
             WHERE puballtables OR (r.oid IS NOT NULL AND prqual IS NULL AND prattrs IS NULL)) AS membership,
           (SELECT json_object_agg(attname, json_build_object(
                       'number', attnum, 'type', t.typname, 'base', b.typname, 'version', a.xmin::text,
                       'typmod', greatest(atttypmod, t.typtypmod), 'generated', attgenerated,
                       'type_name', format_type(atttypid, atttypmod),
                       'selectable', has_column_privilege(c.oid, attnum, 'SELECT'),
                       'component_types', CASE WHEN t.oid >= 16384 THEN (
                           WITH RECURSIVE component_type (oid) AS (
                               SELECT t.oid
                               UNION
                               SELECT component FROM component_type JOIN pg_type p USING (oid), LATERAL (
                                   SELECT p.typbasetype UNION ALL SELECT p.typelem
                                   UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = p.typrelid
                                   UNION ALL SELECT rngsubtype FROM pg_range WHERE p.oid IN (rngtypid, rngmultitypid)
                               ) child (component) WHERE component >= 16384)
                           SELECT json_object_agg(p.oid, json_build_object(
                               'labels', (SELECT string_agg(e.xmin::text, ',' ORDER BY e.oid) FROM pg_enum e
                                           WHERE enumtypid = p.oid),
                               'fields', (SELECT string_agg(attnum || ' ' || atttypid, ',' ORDER BY attnum)
                                            FROM pg_attribute WHERE attrelid = p.typrelid)) ORDER BY p.oid)
                             FROM component_type JOIN pg_type p USING (oid)) END)
                   ORDER BY attnum)
              FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
              JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
             WHERE attrelid = c.oid AND attnum > 0
               AND (attname::text ~ '^[[:ascii:]]*$' OR attname = ANY (%5$L::name[] || key.key_names))) AS columns
      FROM inheritor JOIN pg_class c USING (oid)
      LEFT JOIN LATERAL (
           SELECT key_index, is_identity,
                  ARRAY(SELECT attname FROM unnest(key_attnums) WITH ORDINALITY k (number, ordinal)
                          JOIN pg_attribute ON (attrelid, attnum) = (c.oid, number) ORDER BY ordinal) AS key_names
             FROM (%6$s) row_key) key ON true),
result (text) AS MATERIALIZED (
    SELECT json_build_object(
        'labels', %2$L::text[], 'tables', (SELECT json_agg(s ORDER BY label, oid) FROM polled_table s),
        'version', current_setting('server_version_num'), 'wal_level', current_setting('wal_level'),
        'standby_names', current_setting('synchronous_standby_names'),
        'keep_size', current_setting('max_slot_wal_keep_size'), 'is_standby', pg_is_in_recovery(),
        'has_slot', EXISTS (TABLE slot),
        'publication', (SELECT json_build_object(
            'version', xmin::text, 'needs_identity', pubupdate OR pubdelete,
            'publishes_all', pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot,
            'members', (SELECT json_object_agg(prrelid, prrelid::regclass ORDER BY prrelid)
                          FROM pg_publication_rel WHERE prpubid = p.oid)) FROM publication p))::text)
SELECT digest, CASE WHEN digest <> $1 THEN text END, pg_current_snapshot(), wal,
       (SELECT wal - confirmed_flush_lsn FROM slot), (SELECT wal - restart_lsn FROM slot)
  FROM result, encode(sha256(convert_to(text, getdatabaseencoding())), 'hex') digest,
       LATERAL (SELECT CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END) w (wal)
$query$, name, labels, schemas, tables, coalesce(column_names, '{}'), format_row_key_query(is_identity_only => false));

-- Returns the connections that the applier keeps to a source database, one per user mapping. The applier
-- streams over the first that is permitted to. The mapping of its own role is sorted first, so that the table
-- owners' mappings need no REPLICATION attribute.
CREATE FUNCTION list_mapping_connections(source_db_id oid)
RETURNS TABLE (mapping text, conninfo text, needs_password boolean, config_error text,
               replica_conninfo text, poll_query text)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, freshet, pg_temp AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH requested AS (
        SELECT server, role, label, schema, name FROM foreign_root WHERE source_db = source_db_id
        UNION
        SELECT server, umuser, NULL, NULL, NULL FROM foreign_root JOIN pg_user_mapping ON umserver = server
         WHERE source_db = source_db_id AND umuser = to_regrole(quote_ident(session_user))),
    grouped AS (
        SELECT server, role, array_agg(label ORDER BY label) AS labels,
               array_agg(schema ORDER BY label) AS schemas, array_agg(name ORDER BY label) AS tables
          FROM requested GROUP BY server, role)
    SELECT format('%s/%s', g.server, role), credentials.conninfo, credentials.needs_password, credentials.config_error,
           (SELECT coalesce(c.conninfo, '') FROM server_replica r
              JOIN pg_foreign_server primary_server
                  ON primary_server.srvname = r.server AND primary_server.oid = g.server
              LEFT JOIN pg_foreign_server replica_server ON replica_server.srvname = r.replica,
                   get_credentials(replica_server.oid, role) c),
           format_catalog_poll_query(s.name, labels, schemas, tables, ARRAY(
               SELECT DISTINCT name FROM pg_attribute,
                      coalesce(get_option(attfdwoptions, 'column_name'), attname::text) name
                WHERE attrelid = ANY (ARRAY(SELECT leaf FROM foreign_root WHERE source_db = source_db_id))
                  AND name !~ '^[[:ascii:]]*$'
                ORDER BY name))
      FROM grouped g, get_credentials(g.server, role) credentials, source_db s
     WHERE s.id = source_db_id
     ORDER BY role <> to_regrole(quote_ident(session_user)), 1;
END $$;

-- Returns the plugin's option `columns` for a remote database, and in `credentials` the text of its
-- connections. The stream restarts when either changes.
CREATE FUNCTION get_remote_stream_config(source_db_id oid, OUT columns text, OUT credentials text)
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, freshet, pg_temp AS $$
#variable_conflict use_column
BEGIN
    SELECT (SELECT coalesce(string_agg(format('%s(%s)', remote, array_to_string(remote_attnums, ',')), ','
                                       ORDER BY storage, leaf, remote), '')
              FROM leaf WHERE source_db = source_db_id AND remote <> 0),
           (SELECT coalesce(string_agg(r::text, ''), '') FROM list_mapping_connections(source_db_id) r)
      INTO columns, credentials;
END $$;

-- Each remote table, as each user mapping last polled it.
CREATE VIEW remote_table AS
SELECT v.source_db, v.mapping, t.*, is_full OR is_identity IS TRUE AS has_identity,
       -- A publication of updates and deletes, as pgoutput needs, makes those statements fail on a table that
       -- has no usable replica identity.
       kind = 'r' AND (plugin = 'pgoutput' OR (server_info #> '{publication,needs_identity}' = 'true'
                                               AND publication_error IS NOT NULL)) IS TRUE
       AND (NOT (is_full OR is_identity IS TRUE)
            OR (is_full AND jsonb_path_exists(columns, '$.* ? (@.generated == "v")'))) AS would_break_writes
  FROM remote_catalog v JOIN source_db s ON s.id = v.source_db,
       jsonb_to_recordset(nullif(v.tables, 'null')) t (
           label text, is_root boolean, oid oid, kind text, is_logged boolean, name text, filenode text,
           rows float4, is_restricted boolean, is_full boolean, key_index oid, is_identity boolean,
           key_names text[], membership oid, columns jsonb);

-- Stores one user mapping's catalog poll, and updates server_info and published_table from it. If the mapping
-- could not connect, `result` is NULL and `error_message` says why.
CREATE FUNCTION store_remote_catalog(source_db_id oid, mapping_id text, result jsonb, error_message text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE freshet.remote_catalog
       SET labels = coalesce(result -> 'labels', labels), tables = coalesce(result -> 'tables', tables),
           error = error_message
     WHERE (source_db, mapping) = (source_db_id, mapping_id);
    IF NOT FOUND THEN
        INSERT INTO freshet.remote_catalog
        VALUES (source_db_id, mapping_id, result -> 'labels', result -> 'tables', error_message);
    END IF;
    DELETE FROM freshet.remote_catalog
     WHERE source_db = source_db_id
       AND mapping NOT IN (SELECT mapping FROM freshet.list_mapping_connections(source_db_id));
    UPDATE freshet.source_db SET server_info = result - '{labels,tables}'::text[]
     WHERE id = source_db_id AND result IS NOT NULL;
    DELETE FROM freshet.published_table WHERE source_db = source_db_id AND relid NOT IN (
        SELECT oid FROM freshet.remote_table WHERE source_db = source_db_id AND NOT would_break_writes);
    INSERT INTO freshet.published_table
    SELECT source_db, oid FROM freshet.remote_table
     WHERE (source_db, mapping) = (source_db_id, mapping_id) AND membership IS NOT NULL AND NOT would_break_writes
    EXCEPT SELECT source_db, relid FROM freshet.published_table;
END $$;

-- Updates the leaves of `source_db` from the stored catalog polls. Returns the hash of its stream
-- configuration.
CREATE FUNCTION apply_remote_catalog(source_db oid) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_apply_remote_catalog';
