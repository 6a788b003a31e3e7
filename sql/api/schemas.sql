\echo Use "CREATE EXTENSION freshet" to load this file. \quit

-- The schema's owner could replace the functions that the extension calls, so it must be a superuser.
DO $$
BEGIN
    IF NOT (SELECT rolsuper FROM pg_namespace n JOIN pg_roles r ON r.oid = nspowner
             WHERE nspname = 'freshet') THEN
        RAISE 'schema "freshet" exists, and its owner is not a superuser'
            USING HINT = 'Drop or rename that schema.';
    END IF;
END $$;

GRANT USAGE ON SCHEMA freshet TO PUBLIC;

-- Holds mirrors, change buffers and the state tables of plans. No role is granted any privilege on it.
CREATE SCHEMA freshet_state;
