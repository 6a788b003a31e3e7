/* Gives definition.sql and alter.sql access to a stream table's definition rule. */
#include "postgres.h"

#include "executor/executor.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/inval.h"

#include "sql/api/arguments.h"
#include "sql/compiler/definition_rule.h"

PG_FUNCTION_INFO_V1(freshet_write_definition_rule);

/* Writes a stream table's definition rule. If the query is NULL, it updates only the options. */
Datum
freshet_write_definition_rule(PG_FUNCTION_ARGS)
{
	Oid table = PG_GETARG_OID(0);

	AcceptInvalidationMessages();
	write_definition_rule(table, PG_ARGISNULL(1)
	                                 ? get_stored_query(table)
	                                 : analyze_query(text_to_cstring(PG_GETARG_TEXT_PP(1))));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(freshet_read_definition_options);

/* Returns the options stored in a stream table's definition rule, as a record. */
Datum
freshet_read_definition_options(PG_FUNCTION_ARGS)
{
	return make_record_datum(fcinfo, read_definition_options(PG_GETARG_OID(0)));
}

PG_FUNCTION_INFO_V1(freshet_list_query_columns);

/* Returns the name, type, typmod and collation of each output column of a stream table's query. */
Datum
freshet_list_query_columns(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	const Query *query = get_stored_query(PG_GETARG_OID(0));
	TupleDesc tupdesc = ExecCleanTypeFromTL(query != NULL ? query->targetList : NIL);

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < tupdesc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(tupdesc, i);
		Datum values[] = {NameGetDatum(&column->attname), ObjectIdGetDatum(column->atttypid),
		                  Int32GetDatum(column->atttypmod), ObjectIdGetDatum(column->attcollation)};

		tuplestore_putvalues(result->setResult, result->setDesc, values,
		                     (bool[lengthof(values)]){false});
	}
	return (Datum) 0;
}
