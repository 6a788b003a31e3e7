-- The public functions and their helpers. docs/sql.md describes the public ones.

CREATE FUNCTION create_stream_table(name text, query text, schedule text DEFAULT 'continuous',
                                    refresh_mode text DEFAULT 'auto',
                                    initialize boolean DEFAULT true, source_access text DEFAULT 'auto')
RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_create_stream_table';

CREATE FUNCTION alter_stream_table(name text, query text DEFAULT NULL, schedule text DEFAULT NULL,
                                   refresh_mode text DEFAULT NULL, status text DEFAULT NULL,
                                   source_access text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_alter_stream_table';

CREATE FUNCTION refresh_stream_table(name text, recompute boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_refresh_stream_table';

CREATE FUNCTION sync(timeout interval DEFAULT '1 min', name text DEFAULT NULL)
RETURNS pg_lsn LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_sync';

CREATE FUNCTION explain_stream_table(name text, format text DEFAULT 'text',
                                     with_analyze boolean DEFAULT false)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_explain_stream_table';

CREATE FUNCTION verify_stream_table(name text) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_verify_stream_table';

-- Returns the hash of its arguments by which Freshet's indexes locate a row.
CREATE FUNCTION locator(VARIADIC "any") RETURNS bigint
LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'freshet_locator';

-- Returns true if both arguments are NULL or have the same binary image.
CREATE FUNCTION is_binary_equal(anyelement, anyelement) RETURNS boolean
LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'freshet_is_binary_equal';

-- See compiler/relative_time.h. It is PARALLEL RESTRICTED because it records its result in backend-local
-- state.
CREATE FUNCTION check_relative_time(input anyelement, needs_offset boolean) RETURNS anyelement
LANGUAGE c STRICT STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'freshet_check_relative_time';

-- Returns the maximum staleness that `schedule` allows, in milliseconds, or 0 for continuous, or -1 for
-- manual.
CREATE FUNCTION parse_schedule_ms(schedule text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    milliseconds bigint := 0;
BEGIN
    IF schedule = 'manual' THEN
        RETURN -1;
    ELSIF schedule <> 'continuous' THEN
        milliseconds := ceil(1000 * extract(epoch FROM schedule::interval));
        IF milliseconds <= 0 OR schedule::interval > '100 years' THEN
            RAISE data_exception;
        END IF;
    END IF;
    RETURN milliseconds;
EXCEPTION WHEN data_exception OR feature_not_supported THEN
    RAISE invalid_parameter_value USING MESSAGE = format('invalid schedule "%s"', schedule),
        HINT = $hint$Use 'continuous', 'manual', or an interval such as '30s' or '5 minutes'.$hint$;
END $$;

-- Raises an error unless `relation` is a stream table.
CREATE FUNCTION check_is_stream_table(relation regclass) RETURNS void LANGUAGE plpgsql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM freshet.table_definition WHERE stream_table = relation) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a stream table', relation),
            HINT = 'View freshet.stream_tables lists the stream tables.';
    END IF;
END $$;

-- Raises an error that names the stream tables that depend on `relation`, if any. PostgreSQL's own error
-- would name their definition rules instead.
CREATE FUNCTION check_dependent_tables(relation regclass) RETURNS void LANGUAGE plpgsql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dependents text := (
        SELECT string_agg(DISTINCT stream_table::text, ', ') FROM pg_depend
          JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
          JOIN freshet.table_definition ON stream_table = ev_class AND ev_class <> relation
         WHERE refclassid = 'pg_class'::regclass AND refobjid = relation);
BEGIN
    IF dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist
            USING MESSAGE = format('cannot drop stream table %s because other stream tables depend on it: %s',
                                   relation, dependents),
                  HINT = 'Drop them first, or pass cascade => true.';
    END IF;
END $$;

CREATE FUNCTION drop_stream_table(name text, cascade boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM freshet.check_is_stream_table(name::pg_catalog.regclass);
    IF NOT cascade THEN
        PERFORM freshet.check_dependent_tables(name::pg_catalog.regclass);
    END IF;
    EXECUTE pg_catalog.format('DROP TABLE %s %s', name::pg_catalog.regclass,
                              CASE WHEN cascade THEN 'CASCADE' END);
END $$;

-- The write guard: the trigger function that rejects users' writes to a stream table.
CREATE FUNCTION refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE wrong_object_type
        USING MESSAGE = pg_catalog.format('cannot change stream table "%s"', TG_TABLE_NAME),
              HINT = 'Change the tables that its query reads.';
END $$;
