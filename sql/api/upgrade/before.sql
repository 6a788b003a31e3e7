\echo Use "ALTER EXTENSION freshet UPDATE" to load this file. \quit

-- The update from 0.1 is this file, the current script, and after.sql. This file moves the old objects
-- to schema freshet_0_1, except the documented ones, on which users' objects may depend. The current
-- script replaces those in place.

-- An applier of 0.1 must not write during the update. Afterwards freshet.attach rejects its format.
SELECT pg_terminate_backend(pid) FROM pg_locks
 WHERE locktype = 'advisory' AND objsubid = ascii('F') AND pid <> pg_backend_pid()
   AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
LOCK site, definition;

DROP EVENT TRIGGER freshet_on_drop, freshet_on_rewrite, freshet_on_alter, freshet_on_trigger,
    freshet_before_drop_extension;

CREATE SCHEMA freshet_0_1;

-- Two functions gain a last parameter. Adding it here keeps their privileges and dependent objects.
UPDATE pg_proc
   SET pronargs = pronargs + 1, proargtypes = (proargtypes::text || ' ' || 'text'::regtype::oid)::oidvector,
       proargnames = proargnames || '{source_access}', pronargdefaults = 0, proargdefaults = NULL
 WHERE oid IN ('create_stream_table'::regproc, 'alter_stream_table'::regproc);

DO $$
DECLARE
    member pg_depend;
BEGIN
    FOREACH member IN ARRAY ARRAY(
        SELECT pg_depend
          FROM pg_depend JOIN pg_extension e ON (refclassid, refobjid) = (e.tableoid, e.oid),
               pg_identify_object(classid, objid, 0) o
         WHERE extname = 'freshet' AND deptype = 'e' AND o.schema = 'freshet'
           AND o.type IN ('table', 'view', 'function', 'procedure', 'type')
           AND NOT EXISTS (SELECT FROM pg_type t WHERE (t.tableoid, t.oid) = (classid, objid) AND typname <> 'finding')
           AND o.identity !~ '^freshet\.(stream_tables|source_status|applier_status|refresh_history)$'
           AND o.identity !~ '^freshet\.((create|alter|drop|refresh|explain|verify)_stream_table|sync|health_check)\('
           AND o.identity !~ '^freshet\.(metrics|set_replica|abandon_slot|locator|refuse_write)\(')
    LOOP
        -- A function's identity changes as the types of its arguments move.
        EXECUTE (SELECT format('ALTER %s %s SET SCHEMA freshet_0_1', type, identity)
                   FROM pg_identify_object(member.classid, member.objid, 0));
    END LOOP;
END $$;

