-- Derives a mirror's remote leaves from the catalog poll, and detects what blocks or invalidates them.

-- For each foreign root and mirrored column, the remote column's name and the local column's type.
CREATE VIEW foreign_root_column AS
SELECT root.storage, root.leaf, root.source_db, column_index, foreign_column.attname,
       coalesce(get_option(foreign_column.attfdwoptions, 'column_name'), foreign_column.attname::text) AS name,
       t.typname AS type, b.typname AS base, greatest(foreign_column.atttypmod, t.typtypmod) AS typmod,
       format_type(foreign_column.atttypid, foreign_column.atttypmod) AS type_name
  FROM foreign_root root
 CROSS JOIN unnest(root.attnums) WITH ORDINALITY mirrored (attnum, column_index)
  LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (root.source, mirrored.attnum) AND a.attnum > 0
  LEFT JOIN pg_attribute foreign_column ON (foreign_column.attrelid, foreign_column.attname) = (root.leaf, a.attname)
  LEFT JOIN pg_type t ON t.oid = foreign_column.atttypid
  LEFT JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid);

-- Returns an error message if a mirrored or key column of remote table `t` is missing, is not readable, has a
-- different type or is not sent by the plugin. Otherwise returns NULL.
CREATE FUNCTION check_remote_columns(root foreign_root, t remote_table, s source_db)
RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, freshet, pg_temp AS $$
#variable_conflict use_column
BEGIN
    RETURN (
        SELECT min(CASE
            WHEN remote_column IS NULL THEN
                format('remote table %s has no column %I. Change the foreign table to match', t.name, name)
            WHEN remote_column -> 'selectable' <> 'true' THEN
                format('permission denied: the user mapping of role %s may not read column %I of remote '
                       'table %s. Grant it SELECT there', root.role::regrole, name, t.name)
            WHEN NOT (type = remote_column ->> 'type' OR base = remote_column ->> 'base')
                 OR typmod NOT IN (-1, (remote_column -> 'typmod')::int) THEN
                format('column %I has type %s here, and type %s in remote table %s. Change the foreign '
                       'table to match', attname, type_name, remote_column ->> 'type_name', t.name)
            WHEN remote_column ->> 'generated' = 'v'
                 OR (remote_column ->> 'generated' = 's' AND s.plugin = 'pgoutput'
                     AND (s.server_info ->> 'version')::int < 180000) THEN
                format('%s does not send generated column %I of remote table %s. Write its expression '
                       'in the query', s.plugin, name, t.name) END)
          FROM (SELECT attname, name, type, base, typmod, type_name FROM foreign_root_column
                 WHERE (storage, leaf, source_db) = (root.storage, root.leaf, root.source_db) AND name IS NOT NULL
                UNION ALL
                SELECT NULL, unnest(t.key_names), NULL, NULL, NULL, NULL) local_column,
               jsonb_object_field(t.columns, name) remote_column);
END $$;

-- Returns an error message if remote table `t` cannot be mirrored for `root`, or else NULL.
CREATE FUNCTION check_remote_table(root foreign_root, t remote_table, s source_db) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, freshet, pg_temp AS $$
#variable_conflict use_column
BEGIN
    RETURN CASE
        WHEN t.kind NOT IN ('r', 'p') OR NOT t.is_logged THEN
            format('remote relation %s is not an ordinary, logged table, so its changes are not in WAL. '
                   'Read its underlying tables, or use refresh_mode ''full'' with a schedule', t.name)
        WHEN t.is_restricted THEN
            format('row-level security on remote table %s applies to the user mapping of role %s. Map that '
                   'role to a remote role that bypasses the policies', t.name, root.role::regrole)
        ELSE coalesce(check_remote_columns(root, t, s), CASE
            WHEN t.would_break_writes AND t.has_identity THEN
                format('publishing remote table %1$s would make its writes fail, since its replica identity '
                       'has a virtual column. Give it a primary key, and run on server %2$I: '
                       'ALTER TABLE %1$s REPLICA IDENTITY DEFAULT', t.name, s.server_name)
            WHEN t.would_break_writes THEN
                format('remote table %1$s has no replica identity, so publishing it for pgoutput would '
                       'make its UPDATE and DELETE fail. Give it a primary key, or run on server %2$I: '
                       'ALTER TABLE %1$s REPLICA IDENTITY FULL', t.name, s.server_name)
            WHEN t.kind = 'p' THEN NULL
            WHEN t.membership IS NULL AND s.server_info -> 'publication' <> 'null'
                 AND EXISTS (SELECT FROM published_table WHERE (source_db, relid) = (s.id, t.oid)) THEN
                format('remote table %1$s was removed from publication %2$s. Run on server %3$I: '
                       'ALTER PUBLICATION %2$s ADD TABLE ONLY %1$s', t.name, s.name, s.server_name)
            WHEN t.membership IS NULL
                 OR (s.plugin = 'pgoutput' AND s.server_info #> '{publication,publishes_all}' <> 'true') THEN
                s.publication_error END) END;
END $$;

-- Returns the remote leaves that a mirror should have, with remote_oid 0 for each foreign root, and stores
-- each root's error in leaf.last_error. `is_valid` is NULL if the root has not been polled yet.
CREATE FUNCTION check_remote_catalog(mirror_storage oid)
RETURNS TABLE (leaf_oid oid, source_db_id oid, remote_oid oid, is_valid boolean) LANGUAGE plpgsql AS $$
DECLARE
    root freshet.foreign_root;
    s freshet.source_db;
    polled freshet.remote_catalog;
    root_error text;
    remote_oids oid[];
BEGIN
    FOR root IN SELECT * FROM freshet.foreign_root WHERE storage = mirror_storage LOOP
        SELECT * INTO s FROM freshet.source_db WHERE id = root.source_db;
        SELECT * INTO polled FROM freshet.remote_catalog WHERE (source_db, mapping) = (root.source_db, root.mapping);
        root_error := coalesce((freshet.get_credentials(root.server, root.role)).config_error, polled.error);
        is_valid := CASE WHEN root_error IS NOT NULL THEN false WHEN polled.labels ? root.label THEN true END;

        -- Without a poll result, the root keeps its current leaves.
        remote_oids := ARRAY(SELECT remote FROM freshet.leaf
                         WHERE (storage, leaf, source_db) = (root.storage, root.leaf, root.source_db) AND remote <> 0);
        IF is_valid THEN
            SELECT CASE WHEN count(*) > 0 THEN min(freshet.check_remote_table(root, t, s))
                        ELSE format('remote table %s does not exist on server %I', root.label, s.server_name) END,
                   array_agg(t.oid) FILTER (WHERE kind = 'r')
              INTO root_error, remote_oids FROM freshet.remote_table t
             WHERE (t.source_db, t.mapping, t.label) = (root.source_db, root.mapping, root.label);
            is_valid := root_error IS NULL;
            remote_oids := CASE WHEN is_valid THEN remote_oids END;
        END IF;

        UPDATE freshet.leaf SET last_error = root_error
         WHERE (storage, leaf, source_db, remote) = (root.storage, root.leaf, root.source_db, 0)
           AND last_error IS DISTINCT FROM root_error;
        RETURN QUERY SELECT root.leaf, root.source_db, unnest(0::oid || remote_oids), is_valid;
    END LOOP;
END $$;

-- Updates a mirror's remote rows in freshet.leaf from the catalog poll. `has_changed` marks those to reload.
--
-- schema_fingerprint covers all that the mirror's rows depend on. That includes a new enum label, since rows
-- may have been streamed under an earlier name of that label. In storage_versions, a new filenode alone means
-- TRUNCATE or VACUUM FULL; with a new column version too it means a rewrite, which needs a reload.
CREATE FUNCTION update_fingerprints(mirror_storage oid)
RETURNS TABLE (leaf_oid oid, source_db_id oid, remote_oid oid, has_changed boolean, is_published boolean)
LANGUAGE plpgsql
SET search_path = pg_catalog, freshet, pg_temp AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH roots AS MATERIALIZED (
        SELECT root.*, ARRAY(SELECT c.name FROM foreign_root_column c
                           WHERE (c.storage, c.leaf, c.source_db) = (root.storage, root.leaf, root.source_db)
                           ORDER BY column_index) AS names
          FROM foreign_root root WHERE storage = mirror_storage),
    new AS MATERIALIZED (
        SELECT root.leaf, root.source_db, t.oid AS remote, t.name, root.names, coalesce(t.key_names, '{}') AS key_names,
               used.remote_attnums, ARRAY[t.filenode, used.versions] AS storage_versions, t.has_identity, t.rows,
               jsonb_strip_nulls(jsonb_build_object(
                   'key', concat(t.key_index), 'membership', concat(t.membership), 'columns', used.columns,
                   'publication', CASE WHEN plugin = 'pgoutput' THEN server_info #> '{publication,version}' END
               )) AS schema_fingerprint,
               t.membership IS NOT NULL
               AND (plugin <> 'pgoutput' OR server_info #> '{publication,publishes_all}' = 'true') IS TRUE
                   AS is_published
          FROM roots root JOIN source_db s ON s.id = root.source_db
          JOIN remote_table t ON (t.source_db, t.mapping, t.label) = (root.source_db, root.mapping, root.label),
               LATERAL (SELECT array_agg((value -> 'number')::int ORDER BY key) AS remote_attnums,
                               string_agg(value ->> 'version', ' ' ORDER BY key) AS versions,
                               jsonb_object_agg(key, value - '{version,selectable,type_name}'::text[]) AS columns
                          FROM jsonb_each(t.columns) WHERE key = ANY (root.names || t.key_names)) used),
    compared AS MATERIALIZED (
        SELECT new.*,
               ((new.names, new.key_names) = (old.names, old.key_names)
                AND new.schema_fingerprint @> old.schema_fingerprint
                AND (new.storage_versions[1] = old.storage_versions[1]
                     OR new.storage_versions[2] IS NOT DISTINCT FROM old.storage_versions[2])) IS NOT TRUE
                   AS has_changed
          FROM new JOIN leaf old USING (leaf, source_db, remote) WHERE old.storage = mirror_storage),
    updated AS (
        UPDATE leaf l
           SET (remote_name, names, key_names, remote_attnums, schema_fingerprint, storage_versions,
                is_published, has_identity, expected_rows, last_error)
               = (j.name, j.names, j.key_names, j.remote_attnums, j.schema_fingerprint, j.storage_versions,
                  j.is_published, j.has_identity, j.rows, CASE WHEN NOT j.has_changed THEN l.last_error END)
          FROM compared j
         WHERE (l.storage, l.leaf, l.source_db, l.remote) = (mirror_storage, j.leaf, j.source_db, j.remote)
           AND (j.has_changed
                OR (l.remote_name, l.schema_fingerprint, l.storage_versions, l.is_published, l.has_identity,
                    l.expected_rows) IS DISTINCT FROM
                   (j.name, j.schema_fingerprint, j.storage_versions, j.is_published, j.has_identity, j.rows)))
    SELECT leaf, source_db, remote, has_changed, is_published FROM compared;
END $$;
