
-- Disables JIT in PL/pgSQL functions. The catalog often has no statistics, so estimated costs exceed
-- jit_above_cost for queries that run in a millisecond. Procedures are skipped: with a SET clause they could
-- not commit.
DO $$
BEGIN
    EXECUTE (SELECT string_agg(format('ALTER FUNCTION %s SET jit = off', p.oid::regprocedure), ';')
               FROM pg_proc p JOIN pg_language l ON l.oid = prolang
              WHERE pronamespace = 'freshet'::regnamespace AND lanname = 'plpgsql' AND prokind = 'f');
END $$;
