-- The choice of a table's row key, in SQL. proto/row_key.h makes the same choice in C.

-- Returns a subquery, for any server, that selects the row key of the pg_class row aliased `c`: its replica
-- identity index, or else, unless `is_identity_only`, its immediate primary key. It reads only pg_index.
CREATE FUNCTION format_row_key_query(is_identity_only boolean) RETURNS text LANGUAGE sql IMMUTABLE
RETURN format($query$
    SELECT indexrelid AS key_index, indkey[:indnkeyatts - 1] AS key_attnums, %1$s AS is_identity
      FROM pg_index
     WHERE indrelid = c.oid AND indisvalid AND indimmediate AND (%1$s %2$s)
     ORDER BY is_identity DESC NULLS LAST LIMIT 1$query$,
    $is_identity$CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END$is_identity$,
    CASE WHEN NOT is_identity_only THEN 'OR indisprimary' END);

-- lacks_identity returns whether `relation` is an ordinary table with no replica identity. It does not lock
-- the table. Under EXISTS, the planner discards the subquery's columns, ORDER BY and LIMIT.
DO $$
BEGIN
    EXECUTE format($function$
        CREATE FUNCTION lacks_identity(relation oid) RETURNS boolean LANGUAGE sql STABLE
        RETURN (SELECT relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (%s)
                  FROM pg_class c WHERE oid = relation)$function$,
        format_row_key_query(is_identity_only => true));
END $$;

