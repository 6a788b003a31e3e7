#include "postgres.h"

#include "sql/refresh/progress.h"
#include "sql/refresh/read_offsets.h"
#include "sql/refresh/table_plan.h"
#include "sql/scheduler/graph.h"
#include "sql/scheduler/job_locks.h"
#include "sql/scheduler/pool.h"
#include "sql/scheduler/scheduling.h"
#include "sql/scheduler/sync_status.h"
#include "sql/util/lock_budget.h"
#include "sql/util/settings.h"

const char *
get_pool_reason(const StreamTable *table)
{
	if (table->definition.is_suspended)
		return "it is suspended";
	if (!is_continuous_table(table))
		return "it is on a schedule";
	if (table->plan == NULL || !is_version_built(table) ||
	    table->scheduling->request.must_recompute || !has_matching_signature(table))
		return BUILDING_REASON;
	if (!table->state.is_built)
		return "its delta rules fail";
	if (estimate_refresh_locks(table) > get_lock_budget() / 2)
		return LOCK_BUDGET_REASON;
	foreach_oid(relid, table->state.inputs)
	{
		const Input *input = find_input(relid);
		const StreamTable *upstream = find_stream_table(relid);

		if (input == NULL || !is_input_consistent(input))
			return "a source is being loaded";
		if (upstream != NULL &&
		    (!upstream->state.in_main_lane || upstream->scheduling->eviction_reason != NULL))
			return "it reads a stream table that is behind";
	}
	return NULL;
}

void
start_reading_buffers(StreamTable *table, const List *inputs)
{
	advance_read_offsets(table, inputs);
	foreach_oid(relid, table->state.inputs)
		if (find_input(relid) != NULL)
			start_change_buffer(find_input(relid));
}

void
move_table_to_pool(StreamTable *table, const char *reason)
{
	table->scheduling->eviction_reason = NULL;
	table->state.in_main_lane = false;
	table->state.last_refresh_ms = 0;
	set_state_text(table, &table->state.lane_reason, reason);
	set_table_current(table, false);
	start_reading_buffers(table, table->state.inputs);
	save_table_state(table);
}

/*
 * Returns true if a table in the pool shows the last batch, because nothing that it reads changed.
 */
static bool
is_pool_table_current(const StreamTable *table)
{
	if (table->plan == NULL || depends_on_clock(table) || table->state.last_error != NULL ||
	    has_pending_changes(table) || !are_inputs_consistent(table->state.inputs))
		return false;
	foreach_ptr(StreamTable, upstream, get_upstream_tables(table))
		if (!upstream->state.is_current)
			return false;
	return true;
}

/* Returns an inactive upstream table that keeps `table` from being refreshed, or InvalidOid. */
static Oid
find_blocking_table(const StreamTable *table)
{
	List *inactive_tables = NIL;

	if (!has_pending_changes(table))
		return InvalidOid;
	find_stale_upstream_tables(table, false, &inactive_tables);
	foreach_ptr(StreamTable, upstream, inactive_tables)
		if (!is_version_built(upstream) || !get_input_frontier(table).is_consistent)
			return upstream->relid;
	return InvalidOid;
}

/* Returns the lane_reason of a table in the pool. If none applies now, it keeps the last. */
static const char *
choose_lane_reason(const StreamTable *table, bool is_current)
{
	const char *reason = table->scheduling->exceeds_lock_budget && !is_current
	                         ? LOCK_BUDGET_REASON
	                         : get_pool_reason(table);

	if (reason != NULL)
		return reason;
	if (table->state.last_error != NULL)
		return FAILED_REASON;
	return table->state.last_refresh_ms >= settings.main_lane_budget / 2.0
	           ? TOO_SLOW_REASON
	           : table->state.lane_reason;
}

/* Updates and saves one table for update_pool_states. Returns true if its state changed. */
static bool
update_pool_state(StreamTable *table)
{
	TableState *state = &table->state;
	TableRequest *request = &table->scheduling->request;
	bool is_current = is_pool_table_current(table);
	Oid blocked_by = find_blocking_table(table);
	const char *reason = choose_lane_reason(table, is_current);

	if (is_current && !request->must_recompute && request->lsn <= get_watermark_lsn(table))
		request->lsn = InvalidXLogRecPtr;
	if (is_current == state->is_current && blocked_by == state->blocked_by &&
	    (reason == NULL || (state->lane_reason != NULL && strcmp(reason, state->lane_reason) == 0)))
		return false;
	set_table_current(table, is_current);
	state->blocked_by = blocked_by;
	set_state_text(table, &state->lane_reason, reason);
	save_table_state(table);
	return true;
}

bool
update_pool_states(void)
{
	bool has_changed = false;
	bool all_in_main_lane = get_stream_tables() != NIL;

	foreach_ptr(StreamTable, table, get_stream_tables())
		if (!table->state.in_main_lane)
		{
			all_in_main_lane &= table->definition.is_suspended || !is_continuous_table(table);
			has_changed |= !has_running_job(table) && update_pool_state(table);
		}
	set_main_lane_flag(all_in_main_lane);
	return has_changed;
}
