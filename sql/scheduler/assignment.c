#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/scheduler/assignment.h"
#include "sql/scheduler/cleanup.h"
#include "sql/scheduler/graph.h"
#include "sql/scheduler/retry.h"
#include "sql/scheduler/scheduling.h"
#include "sql/scheduler/source_access.h"
#include "sql/sources/sources.h"
#include "sql/sources/stream_config.h"
#include "sql/util/lock_budget.h"
#include "sql/util/subtransaction.h"

/* Returns the ScanOps of all compiled plans. */
static List *
list_all_scans(void)
{
	List *scans = NIL;

	foreach_ptr(StreamTable, table, get_stream_tables())
		scans = list_concat(scans, table->plan != NULL ? table->plan->scans : NIL);
	return scans;
}

static void
check_input_schemas(void)
{
	List *scans = list_all_scans();

	foreach_ptr(Input, input, get_wal_inputs())
		input->methods->wal->check_schema(input, scans);
}

/* SubtransactionCallback. Creates an input for a ScanOp. */
static void
create_scan_input(void *argument)
{
	const ScanOp *scan = argument;

	choose_input_kind(scan)->wal->create_for_scan(scan, list_all_scans());
}

/*
 * Returns an input with a change buffer for `scan`, creating either if necessary. Returns NULL
 * after recording a failure for `table`, or after requesting another assignment.
 */
static Input *
ensure_scan_input(StreamTable *table, ScanOp *scan)
{
	const InputMethods *kind = choose_input_kind(scan);
	XLogRecPtr min_lsn = table->scheduling->request.reload_lsn;
	Input *input = kind->find_for_scan(scan, min_lsn);
	/* The source can be altered between compiling the scan and creating its input. */
	ErrorData concurrent_ddl = {.sqlerrcode = ERRCODE_T_R_SERIALIZATION_FAILURE};
	ErrorData *error = NULL;

	if (input == NULL && kind->wal == NULL)
	{
		/* The plan reads a stream table that is newer than the cached definitions. */
		invalidate_definitions();
		request_input_assignment();
		return NULL;
	}
	if ((input == NULL || !OidIsValid(input->buffer.relid)) && !has_lock_budget(0))
	{
		request_input_assignment();
		return NULL;
	}
	if (input == NULL && (error = run_in_subtransaction(create_scan_input, scan)) == NULL)
		input = kind->find_for_scan(scan, min_lsn);
	if (error == NULL)
		error = input != NULL ? ensure_change_buffer(&input->buffer) : &concurrent_ddl;
	if (error != NULL)
		record_plan_failure(table, error, GetCurrentTimestamp());
	return error == NULL ? input : NULL;
}

/* Stores `inputs` as state.target_inputs, or records a failure if they would form a cycle. */
static void
set_target_inputs(StreamTable *table, const List *inputs)
{
	bool is_unchanged = equal(inputs, table->state.target_inputs);

	if (!is_unchanged && would_create_cycle(table, inputs))
	{
		ErrorData error = {.message = "its query reads the stream table itself",
		                   .hint = "Give one of the stream tables in the cycle another query."};

		record_plan_failure(table, &error, GetCurrentTimestamp());
		return;
	}
	table->has_assigned_inputs = true;
	if (is_unchanged)
		return;
	set_state_list(table, &table->state.target_inputs, inputs);
	save_table_state(table);
}

static void
assign_table_inputs(StreamTable *table)
{
	List *inputs = NIL;

	foreach_ptr(ScanOp, scan, table->plan->scans)
	{
		const Input *input = ensure_scan_input(table, scan);

		if (input == NULL)
			return;
		inputs = lappend_oid(inputs, input->relid);
	}
	set_target_inputs(table, inputs);
}

/* Comes before any input is created, because that serves all the scans of its kind. */
static void
choose_all_source_access(void)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		ErrorData *error =
			table->plan != NULL && !has_running_job(table) ? choose_source_access(table) : NULL;

		if (error != NULL)
			record_plan_failure(table, error, GetCurrentTimestamp());
	}
}

void
assign_inputs(void)
{
	TimestampTz start_time = GetCurrentTimestamp();
	bool was_requested;

	check_input_schemas();
	was_requested = consume_input_assignment_request();
	choose_all_source_access();
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (has_running_job(table))
			table->scheduling->missed_assignment |= was_requested;
		else if (table->plan != NULL)
			assign_table_inputs(table);
	sort_tables_by_depth();
	drop_unused_state();
	check_input_schemas();
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (!has_running_job(table))
			update_source_databases(table);
	update_stream_configs();
	delay_next_cleanup(start_time);
}
