/*
 * The event triggers of version 0.1 call this function. Without it, DDL would fail in each database
 * from the installation of this library until ALTER EXTENSION freshet UPDATE.
 */
#include "postgres.h"

#include "fmgr.h"

PG_FUNCTION_INFO_V1(freshet_only_adds_label);

/* Returns false, which only makes the trigger mark more stream tables for a rebuild. */
Datum
freshet_only_adds_label(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(false);
}
