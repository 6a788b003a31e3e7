#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "sql/refresh/progress.h"
#include "sql/refresh/read_offsets.h"
#include "sql/refresh/refresh.h"
#include "sql/refresh/table_plan.h"
#include "sql/scheduler/admission.h"
#include "sql/scheduler/job_locks.h"
#include "sql/scheduler/main_lane.h"
#include "sql/scheduler/pool.h"
#include "sql/scheduler/scheduling.h"
#include "sql/util/lock_budget.h"
#include "sql/util/settings.h"
#include "sql/util/subtransaction.h"

/* Each takes a subtransaction. */
#define MAX_CATCH_UPS_PER_TRANSACTION 16

/* Returns true if the table has read all of its inputs, and their replacements are consistent. */
static bool
can_switch_inputs(const StreamTable *table)
{
	return table->has_assigned_inputs && !has_worker(table) &&
	       !equal(table->state.inputs, table->state.target_inputs) && !has_pending_changes(table) &&
	       are_inputs_consistent(table->state.inputs) &&
	       are_inputs_consistent(table->state.target_inputs);
}

bool
needs_index_job(const StreamTable *table)
{
	return (table->state.in_main_lane || (table->state.is_current && is_continuous_table(table) &&
	                                      !table->definition.is_suspended)) &&
	       can_switch_inputs(table);
}

/* SubtransactionCallback. Raises an error if a target input of a StreamTable lacks an index. */
static void
check_target_indexes(void *argument)
{
	StreamTable *table = argument;

	limit_lock_waits();
	bind_plan(table, table->state.target_inputs);
	foreach_ptr(Op, scan, table->plan->scans)
		foreach_ptr(IndexKey, key, get_table_index_keys(scan))
			if (!has_index(scan->table, key))
				ereport(ERROR, errcode(ERRCODE_REFRESH_DECLINED),
				        errmsg("input \"%s\" of stream table \"%s\" lacks an index",
				               get_rel_name(scan->table), get_rel_name(table->relid)));
}

/*
 * Makes target_inputs the table's inputs, if it can. Both show the same batch, so no row changes.
 */
static void
try_switch_inputs(StreamTable *table)
{
	if (!can_switch_inputs(table) || !has_lock_budget(0) ||
	    (needs_index_job(table) && run_in_subtransaction(check_target_indexes, table) != NULL))
		return;
	if (table->state.in_main_lane)
		advance_read_offsets(table, table->state.target_inputs);
	else
		start_reading_buffers(table, table->state.target_inputs);
	table->scheduling->backoff = (Backoff){0};
	save_table_state(table);
	request_input_assignment();
}

/* Returns true if a table in the pool may enter the main lane once it has no pending changes. */
static bool
is_main_lane_eligible(const StreamTable *table)
{
	const TableState *state = &table->state;

	return !state->in_main_lane && !has_worker(table) && state->last_error == NULL &&
	       get_pool_reason(table) == NULL && table->has_assigned_inputs &&
	       has_valid_read_offsets(table) && equal(state->inputs, state->target_inputs) &&
	       state->last_refresh_ms < settings.main_lane_budget / 2.0 &&
	       GetCurrentTimestamp() >= table->scheduling->main_lane_backoff.retry_time;
}

void
move_tables_to_main_lane(void)
{
	TimestampTz start_time = GetCurrentTimestamp();
	int catch_up_count = 0;

	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		bool was_within_budget = table->scheduling->was_within_budget;

		table->scheduling->was_within_budget = false;
		try_switch_inputs(table);
		if (!is_main_lane_eligible(table))
			continue;
		if (has_pending_changes(table) &&
		    (!was_within_budget || ++catch_up_count > MAX_CATCH_UPS_PER_TRANSACTION ||
		     get_elapsed_ms(start_time) > settings.main_lane_budget ||
		     !has_lock_budget(estimate_refresh_locks(table)) || !apply_backlog_in_main_lane(table)))
			continue;
		table->state.in_main_lane = true;
		set_table_current(table, true);
		table->state.blocked_by = InvalidOid;
		table->scheduling->request.lsn = InvalidXLogRecPtr;
		set_state_text(table, &table->state.lane_reason, NULL);
		save_table_state(table);
	}
}
