-- Alters a stream table's columns to match a new query.

CREATE FUNCTION format_column_type(type oid, typmod int, collation_oid oid) RETURNS text LANGUAGE sql STABLE
RETURN format_type(type, typmod) || coalesce(' COLLATE ' || nullif(collation_oid, 0)::regcollation::text, '');

CREATE FUNCTION list_table_columns(relation oid)
RETURNS TABLE (column_index bigint, name name, type text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT row_number() OVER (ORDER BY attnum), attname, format_column_type(atttypid, atttypmod, attcollation)
      FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped;
END;

-- Returns the output columns of the stream table's query.
CREATE FUNCTION list_query_columns(stream_table oid)
RETURNS TABLE (name name, type oid, typmod int, collation_oid oid)
LANGUAGE c STRICT STABLE AS 'MODULE_PATHNAME', 'freshet_list_query_columns';

-- Returns the output columns of the stream table's query, in the format of list_table_columns.
CREATE FUNCTION describe_query_columns(stream_table oid)
RETURNS TABLE (column_index bigint, name name, type text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT ordinality, name, format_column_type(type, typmod, collation_oid)
      FROM list_query_columns(stream_table) WITH ORDINALITY;
END;

-- Returns the ALTER TABLE subcommands that give `target` its query's columns. A column can only be added at
-- the end, so all columns from the first new or reordered one are dropped and added again.
CREATE FUNCTION list_column_changes(target oid) RETURNS text[] LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH paired AS (
        SELECT new.*, old.type AS old_type,
               old.column_index > coalesce(lag(old.column_index) OVER (ORDER BY new.column_index), 0) AS is_in_order
          FROM describe_query_columns(target) new LEFT JOIN list_table_columns(target) old USING (name)),
    classified AS (
        SELECT *, bool_and(is_in_order IS TRUE) OVER (ORDER BY column_index) AS is_kept FROM paired)
    SELECT ARRAY(SELECT format('DROP %I', name) FROM list_table_columns(target)
                  WHERE name NOT IN (SELECT name FROM classified WHERE is_kept))
           || ARRAY(SELECT format('ALTER %I TYPE %s USING NULL', name, type) FROM classified
                     WHERE is_kept AND type <> old_type)
           || ARRAY(SELECT format('ADD %I %s', name, type) FROM classified
                     WHERE NOT is_kept ORDER BY column_index);
END;

-- Returns statements that recreate the indexes, index-backed constraints and column privileges of `target`,
-- which are lost when a column is dropped and added again.
CREATE FUNCTION list_dependent_ddl(target oid) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', target::regclass, conname,
                  pg_get_constraintdef(oid))
      FROM pg_constraint WHERE conrelid = target AND contype IN ('p', 'u', 'x')
    UNION ALL
    SELECT pg_get_indexdef(indexrelid) FROM pg_index
     WHERE indrelid = target AND indisvalid
       AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND conrelid = target)
    UNION ALL
    SELECT format('GRANT %s (%I) ON %s TO %s %s', privilege_type, attname, target::regclass,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                  CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
      FROM pg_attribute, aclexplode(attacl) WHERE attrelid = target AND NOT attisdropped);

-- Applies `changes` from list_column_changes, drops Freshet's own indexes, and restores the dependent objects
-- that the new columns allow. Runs as the table's owner, while the table is empty.
CREATE FUNCTION alter_columns(target regclass, changes text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    statement text;
    old_ddl text[];
    detail text;
BEGIN
    FOR statement IN SELECT format('DROP INDEX %s', oid::regclass)
                       FROM pg_index JOIN pg_class ON oid = indexrelid
                      WHERE indrelid = target AND relname ~ '_freshet\d*$' AND NOT indisunique
    LOOP
        EXECUTE statement;
    END LOOP;
    old_ddl := freshet.list_dependent_ddl(target);
    BEGIN
        EXECUTE format('ALTER TABLE %s %s', target, array_to_string(changes, ', '));
    EXCEPTION WHEN dependent_objects_still_exist OR feature_not_supported THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        RAISE dependent_objects_still_exist
            USING MESSAGE = format('cannot alter the columns of stream table %s: %s', target, SQLERRM),
                  DETAIL = detail,
                  HINT = 'Keep the names, types and order of the columns that other objects use, and put '
                         'new columns after them.';
    END;
    FOR statement IN SELECT unnest(old_ddl) EXCEPT SELECT unnest(freshet.list_dependent_ddl(target)) LOOP
        BEGIN
            EXECUTE statement;
        EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
            IF SQLSTATE NOT IN ('42P07', '42710', '42P16') THEN
                RAISE NOTICE 'could not restore a dependent object of stream table %: %', target, SQLERRM
                    USING DETAIL = format('The failed statement was: %s', statement);
            END IF;
        END;
    END LOOP;
END $$;
