-- Stores stream table definitions, and registers them after a restore. See compiler/definition_rule.h.

-- Never executed. A call to it in the definition rule stores the options, and makes the rule depend on the
-- extension.
CREATE FUNCTION stream_table_options(schedule text, refresh_mode text, is_suspended boolean,
                                     settings text[], replicas text[], source_access text)
RETURNS boolean LANGUAGE sql STABLE RETURN true;

-- Writes the stream table's rule "freshet_definition". If `query` is NULL, only the options are updated.
CREATE FUNCTION write_definition_rule(stream_table oid, query text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'freshet_write_definition_rule';

CREATE FUNCTION read_definition_options(stream_table oid, OUT schedule text, OUT refresh_mode text,
                                        OUT is_suspended boolean, OUT settings text[], OUT replicas text[],
                                        OUT source_access text)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_read_definition_options';

-- Sends a relcache invalidation for `relation`, and wakes the engine at commit.
CREATE FUNCTION invalidate_relation(relation regclass) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'freshet_invalidate';

-- Notifies the engine of each change to table_definition.
CREATE FUNCTION handle_definition_change() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshet.invalidate_relation(TG_RELID);
    IF TG_OP = 'DELETE' THEN
        RETURN OLD;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER invalidate_cache INSTEAD OF INSERT OR UPDATE OR DELETE ON table_definition
    FOR EACH ROW EXECUTE FUNCTION handle_definition_change();

-- Returns a new table_definition.version. It is the xid, because two concurrent increments of a counter could
-- give the same value.
CREATE FUNCTION get_next_version() RETURNS bigint LANGUAGE sql
RETURN pg_current_xact_id()::text::bigint;

-- Makes the engine compile the query again, and rebuild the table.
CREATE FUNCTION invalidate_definition(target oid) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE table_definition SET version = get_next_version() WHERE stream_table = target;
END;

-- Returns the settings that affect a query's result, and so are stored with its definition.
CREATE FUNCTION list_stored_settings() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN ARRAY['TimeZone', 'DateStyle', 'IntervalStyle', 'extra_float_digits', 'bytea_output',
             'lc_monetary', 'lc_numeric', 'lc_time', 'array_nulls', 'xmlbinary', 'xmloption',
             'default_text_search_config', 'quote_all_identifiers', 'timezone_abbreviations',
             'search_path'];

-- The objects that the query of a view or a stream table references.
CREATE VIEW query_dependency AS
SELECT ev_class AS relation, rulename = '_RETURN' AS is_view, refclassid, refobjid, refobjsubid
  FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
  JOIN pg_class c ON c.oid = ev_class
 WHERE rulename = CASE relkind WHEN 'v' THEN '_RETURN' WHEN 'r' THEN 'freshet_definition' END
   AND (refclassid, refobjid) <> ('pg_class'::regclass, ev_class);

-- Returns the relations that the query of `root` reads, recursing into views, and into stream tables if
-- `includes_upstream`.
CREATE FUNCTION list_read_relations(root oid, includes_upstream boolean) RETURNS oid[]
LANGUAGE sql STABLE SET jit = off
RETURN ARRAY(
    WITH RECURSIVE reads (relid) AS (
        SELECT refobjid FROM query_dependency WHERE relation = root AND refclassid = 'pg_class'::regclass
        UNION
        SELECT referenced.* FROM reads, LATERAL (
            SELECT refobjid FROM query_dependency
             WHERE relation = relid AND refclassid = 'pg_class'::regclass
               AND (is_view OR includes_upstream) OFFSET 0) referenced)
    TABLE reads);

-- Raises the error for a stream table that reads itself.
CREATE FUNCTION report_cycle(target regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_recursion
        USING MESSAGE = format('stream table %s would read itself, in a cycle', target),
              HINT = 'For a query that reads its own result, use WITH RECURSIVE.';
END $$;

-- Raises an error if the new query of `root`, a view or a stream table, makes a stream table read itself.
CREATE FUNCTION check_dependency_cycle(root oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    reachable oid[] := freshet.list_read_relations(root, true);
BEGIN
    IF root = ANY (reachable) THEN
        PERFORM freshet.report_cycle(stream_table) FROM freshet.table_definition
          WHERE stream_table::oid = ANY (reachable)
            AND stream_table = ANY (freshet.list_read_relations(stream_table, true));
    END IF;
END $$;

-- Raises an error if the query of `target` is in a cycle or uses a temporary object. At session end, the rule
-- would be dropped with that object, and no event trigger would fire.
CREATE FUNCTION check_query_dependencies(target oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    dependency record;
BEGIN
    FOR dependency IN
        SELECT o.type, o.identity FROM freshet.query_dependency, pg_identify_object(refclassid, refobjid, 0) o
         WHERE relation = target AND starts_with(o.schema, 'pg_temp')
    LOOP
        RAISE feature_not_supported
            USING MESSAGE = format('stream table %s cannot depend on %s %s',
                                   target::regclass, dependency.type, dependency.identity),
                  DETAIL = 'The object is temporary, and is dropped at the end of the session.';
    END LOOP;
    IF EXISTS (SELECT FROM freshet.query_dependency
                WHERE (refclassid, refobjid) = ('pg_class'::regclass, target)) THEN
        PERFORM freshet.check_dependency_cycle(target);
    END IF;
END $$;

-- Records a new query with this session's settings. Does nothing if `is_same_query` and the settings are
-- unchanged.
CREATE FUNCTION store_definition(target oid, is_same_query boolean, new_schedule text, new_mode text,
                                 new_sources oid[], new_strategy text, new_reason text, new_search_path text,
                                 new_access text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new_settings text[] := ARRAY(
        SELECT name || '=' || CASE name WHEN 'search_path' THEN new_search_path ELSE current_setting(name) END
          FROM unnest(freshet.list_stored_settings()) name);
    new_filled_at timestamptz := (SELECT now() FROM pg_class WHERE oid = target AND relispopulated);
BEGIN
    IF NOT EXISTS (SELECT FROM freshet.table_definition WHERE stream_table = target) THEN
        INSERT INTO freshet.table_definition
        VALUES (target, new_schedule, freshet.parse_schedule_ms(new_schedule), new_mode, false,
                new_settings, 1, new_sources, new_strategy, new_reason, new_filled_at, new_access);
    ELSE
        UPDATE freshet.table_definition
           SET (settings, version, sources, strategy, fallback_reason, filled_at)
               = (new_settings, freshet.get_next_version(), new_sources, new_strategy, new_reason, new_filled_at)
         WHERE stream_table = target AND NOT (is_same_query AND settings = new_settings);
    END IF;
END $$;

-- Updates the options of `target`. It forces a rebuild only if the plan changes: mode `full` has a different
-- plan from the other modes, and another again if the schedule is not continuous.
CREATE FUNCTION set_table_options(target oid, new_schedule text, new_mode text, new_is_suspended boolean,
                                  new_access text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE freshet.table_definition
       SET schedule = new_schedule, schedule_ms = freshet.parse_schedule_ms(new_schedule),
           refresh_mode = new_mode, is_suspended = new_is_suspended, source_access = new_access,
           version = CASE WHEN (refresh_mode = 'full', refresh_mode = 'full' AND schedule_ms <> 0)
                               = (new_mode = 'full', new_mode = 'full' AND new_schedule <> 'continuous')
                          THEN version ELSE freshet.get_next_version() END
     WHERE stream_table = target
       AND (schedule, refresh_mode, is_suspended, source_access)
           <> (new_schedule, new_mode, new_is_suspended, new_access);
    IF FOUND THEN
        PERFORM freshet.write_definition_rule(target);
    END IF;
END $$;

-- Validates a definition rule made by CREATE RULE, as in a restore, and adds it to table_definition. The
-- query is not compiled here, since the owner's privileges are restored later.
CREATE FUNCTION register_definition_rule(target regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    options record := freshet.read_definition_options(target);
    class pg_class := (SELECT c FROM pg_class c WHERE oid = target);
BEGIN
    IF class.relkind <> 'r' OR options.refresh_mode NOT IN ('auto', 'differential', 'full')
       OR options.source_access NOT IN ('auto', 'in_place', 'mirror')
       OR ARRAY(SELECT split_part(setting, '=', 1) FROM unnest(options.settings) setting WHERE setting ~ '=')
          <> freshet.list_stored_settings()
       OR cardinality(options.settings) <> cardinality(freshet.list_stored_settings())
    THEN
        RAISE invalid_object_definition
            USING MESSAGE = format('rule "freshet_definition" on %s is not a stream table definition', target),
                  HINT = 'Use another rule name, or call freshet.create_stream_table.';
    END IF;
    DELETE FROM freshet.table_definition WHERE stream_table = target;
    INSERT INTO freshet.table_definition
    VALUES (target, options.schedule, freshet.parse_schedule_ms(options.schedule), options.refresh_mode,
            options.is_suspended, options.settings, freshet.get_next_version(),
            ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (freshet.list_read_relations(target, false))
                     AND relkind IN ('r', 'p', 'f')),
            NULL, NULL, NULL, options.source_access);
    INSERT INTO freshet.server_replica
    SELECT DISTINCT ON (srvname) srvname, options.replicas[i][2]
      FROM generate_subscripts(options.replicas, 1) i JOIN pg_foreign_server ON srvname = options.replicas[i][1]
     WHERE (pg_has_role(class.relowner, srvowner, 'USAGE') OR pg_has_role(session_user, srvowner, 'USAGE'))
       AND options.replicas[i][2] IS NOT NULL AND srvname NOT IN (SELECT server FROM freshet.server_replica);
    PERFORM freshet.write_definition_rule(target);
    PERFORM freshet.check_query_dependencies(target);
    PERFORM freshet.check_stream_table_invariants(target, false);
END $$;

-- Returns an error message if `target` is involved in a foreign key or written by a subscription, or else
-- NULL. The engine does not refresh such a table.
CREATE FUNCTION get_table_conflict(target oid) RETURNS text LANGUAGE sql STABLE
RETURN coalesce(
    (SELECT format('a stream table cannot have a foreign key, or be referenced by one. '
                   'Run: ALTER TABLE %s DROP CONSTRAINT %I', get_qualified_name(conrelid), conname)
       FROM pg_trigger JOIN pg_constraint c ON c.oid = tgconstraint
      WHERE tgrelid = target AND contype = 'f' ORDER BY conparentid, c.oid LIMIT 1),
    (SELECT format('a subscription writes to it. Remove it from the publication, or make it an ordinary '
                   'table: DROP RULE freshet_definition ON %s', get_qualified_name(target))
       FROM pg_subscription_rel WHERE srrelid = target LIMIT 1));
