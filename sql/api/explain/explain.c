/*
 * freshet.explain_stream_table. It compiles the query as a worker would, and rolls back all writes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "sql/api/arguments.h"
#include "sql/api/dry_run.h"
#include "sql/api/explain/explanation.h"
#include "sql/refresh/input_state.h"
#include "sql/refresh/table_plan.h"

/* In the order of the choices for the `format` argument. */
enum
{
	OUTPUT_TEXT,
	OUTPUT_JSON,
	OUTPUT_MERMAID
};

typedef struct ExplainRequest
{
	StreamTable *table;
	int format;
	bool with_analyze;
	MemoryContext context; /* of `output`, which must outlive the rollback */
	char *output;
} ExplainRequest;

/* SubtransactionCallback for a StreamTable. Binds its plan to its target inputs. */
static void
bind_plan_to_inputs(void *context)
{
	StreamTable *table = context;

	bind_plan(table, table->state.target_inputs);
}

/*
 * SubtransactionCallback for an ExplainRequest. Compiles and describes the table's plan, profiles a
 * refresh if with_analyze is set, and stores the formatted result in request->output.
 */
static void
build_explanation(void *context)
{
	ExplainRequest *request = context;
	StreamTable *table = request->table;
	ExplainFormat format =
		request->format == OUTPUT_JSON ? EXPLAIN_FORMAT_JSON : EXPLAIN_FORMAT_TEXT;
	BatchSnapshot snapshot =
		request->with_analyze ? lock_table_and_take_snapshot(table, true) : (BatchSnapshot){0};
	Explanation explanation = {.table = table};
	ErrorData *error = compile_table_plan(table);
	bool is_bound;
	SavedUserContext saved_user;

	if (error != NULL)
		ReThrowError(error);
	read_input_state(list_make1(table), snapshot.tables);
	is_bound = table->state.version == table->definition.version &&
	           run_in_subtransaction(bind_plan_to_inputs, table) == NULL;
	if (request->with_analyze && !(is_bound && are_inputs_readable(table) &&
	                               table->state.signature == table->plan->signature))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot analyze a refresh of stream table \"%s\"", get_rel_name(table->relid)),
			errdetail("The stream table or one of its sources is still being built."),
			errhint("Wait with freshet.sync(), or omit with_analyze."));

	saved_user = switch_to_table_owner(table);
	describe_plan(&explanation, is_bound);
	restore_user(saved_user);
	if (request->with_analyze)
		analyze_refresh(&explanation, format, snapshot);
	request->output = MemoryContextStrdup(request->context,
	                                      request->format == OUTPUT_MERMAID
	                                          ? format_mermaid_diagram(&explanation)
	                                          : format_explain_properties(&explanation, format));
}

/*
 * Raises an error if the transaction is read-only or its isolation level is above READ COMMITTED.
 */
static void
check_analyze_allowed(void)
{
	PreventCommandIfReadOnly("freshet.explain_stream_table(with_analyze => true)");
	if (IsolationUsesXactSnapshot())
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
		        errmsg("cannot analyze a refresh at an isolation level above READ COMMITTED"),
		        errhint("Call freshet.explain_stream_table in a READ COMMITTED transaction."));
}

PG_FUNCTION_INFO_V1(freshet_explain_stream_table);

/* Returns the description of a stream table's plan as text, JSON or Mermaid. */
Datum
freshet_explain_stream_table(PG_FUNCTION_ARGS)
{
	ExplainRequest request = {.context = CurrentMemoryContext};
	Oid relid;

	check_arguments_not_null(fcinfo, (const char *const[]){"name", "format", "with_analyze", NULL});
	relid = resolve_stream_table(PG_GETARG_DATUM(0));
	check_owner(relid);
	request.format = parse_choice(PG_GETARG_DATUM(1), "format",
	                              (const char *const[]){"text", "json", "mermaid", NULL});
	request.with_analyze = PG_GETARG_BOOL(2);
	if (request.with_analyze)
		check_analyze_allowed();

	run_table_dry_run(relid, &request.table, build_explanation, &request);

	PG_RETURN_TEXT_P(cstring_to_text(request.output));
}
