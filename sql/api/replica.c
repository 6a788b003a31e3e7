/* freshet.set_replica, which assigns a replica to a foreign server. */
#include "postgres.h"

#include "foreign/foreign.h"
#include "miscadmin.h"

#include "sql/api/arguments.h"

PG_FUNCTION_INFO_V1(freshet_set_replica);

/* Stores `replica` for `server`, or with NULL removes it. Both must name foreign servers. */
Datum
freshet_set_replica(PG_FUNCTION_ARGS)
{
	check_arguments_not_null(fcinfo, (const char *const[]){"server", NULL});
	for (int i = 0; i < PG_NARGS(); i++)
		if (!PG_ARGISNULL(i))
			get_foreign_server_oid(NameStr(*PG_GETARG_NAME(i)), false);
	query_catalog(
		"SELECT freshet.store_replica($1, $2, $3)", ((Argument){NAMEOID, PG_GETARG_DATUM(0)}),
		((Argument){NAMEOID, PG_GETARG_DATUM(1), PG_ARGISNULL(1)}), make_oid_arg(GetUserId()));
	PG_RETURN_VOID();
}
