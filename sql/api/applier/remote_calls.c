/* The functions that the applier calls for remote work. See sources/remote/tasks.sql. */
#include "postgres.h"

#include "utils/builtins.h"

#include "sql/scheduler/assignment.h"
#include "sql/scheduler/scheduler.h"
#include "sql/sources/load/remote_tasks.h"

/* Starts a call, and returns the leaf of the task in its first two arguments, or NULL. */
static Leaf *
begin_task_call(FunctionCallInfo fcinfo)
{
	begin_applier_call();
	return find_task_leaf(PG_GETARG_OID(0), PG_GETARG_INT64(1));
}

PG_FUNCTION_INFO_V1(freshet_assign_remote_task);

Datum
freshet_assign_remote_task(PG_FUNCTION_ARGS)
{
	begin_applier_call();
	return make_record_datum(fcinfo, assign_remote_task(PG_GETARG_OID(0)));
}

PG_FUNCTION_INFO_V1(freshet_report_task_result);

Datum
freshet_report_task_result(PG_FUNCTION_ARGS)
{
	Leaf *leaf = begin_task_call(fcinfo);
	bool is_success = PG_GETARG_BOOL(2);
	const char *result = text_to_cstring(PG_GETARG_TEXT_PP(3));

	if (leaf != NULL && is_success)
		complete_remote_task(leaf, result);
	else if (leaf != NULL)
		fail_remote_task(leaf, result);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(freshet_load_remote_rows);

Datum
freshet_load_remote_rows(PG_FUNCTION_ARGS)
{
	Leaf *leaf = begin_task_call(fcinfo);

	if (leaf == NULL)
		PG_RETURN_INT32(-1);
	evict_inconsistent_tables();
	PG_RETURN_INT32(load_remote_rows(leaf, get_bytea_contents(PG_GETARG_DATUM(2)),
	                                 get_bytea_contents(PG_GETARG_DATUM(3)), PG_GETARG_BOOL(4)));
}

PG_FUNCTION_INFO_V1(freshet_apply_remote_catalog);

Datum
freshet_apply_remote_catalog(PG_FUNCTION_ARGS)
{
	begin_applier_call();
	foreach_ptr(Leaf, leaf, list_database_leaves(PG_GETARG_OID(0)))
		leaf->mirror->needs_schema_check = true;
	assign_inputs();
	PG_RETURN_INT64((int64) get_source_database(PG_GETARG_OID(0))->config_hash);
}
