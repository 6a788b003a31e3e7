#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/refresh/progress.h"
#include "sql/refresh/read_offsets.h"
#include "sql/refresh/table_plan.h"
#include "sql/scheduler/admission.h"
#include "sql/scheduler/graph.h"
#include "sql/scheduler/job_locks.h"
#include "sql/scheduler/job_selection.h"
#include "sql/scheduler/retry.h"
#include "sql/scheduler/time_refresh.h"
#include "sql/util/fence.h"
#include "sql/util/lock_budget.h"

/* A schedule is a maximum staleness, so a refresh starts early by this fraction of it. */
#define SCHEDULE_MARGIN 0.1

/* Returns true if a caller that named the table waits for an LSN that its watermark has reached. */
static bool
is_named_refresh_requested(const StreamTable *table)
{
	XLogRecPtr lsn = table->scheduling->request.lsn;

	return lsn != InvalidXLogRecPtr && lsn <= get_watermark_lsn(table);
}

/* Returns true if any caller of freshet.sync waits for a refresh that is now possible. */
static bool
is_refresh_requested(const StreamTable *table)
{
	return is_named_refresh_requested(table) ||
	       (is_continuous_table(table) &&
	        get_checked_lsn(table) < Min(get_watermark_lsn(table), get_sync_all_lsn()));
}

/* Returns when a scheduled table's refresh must start, allowing for twice its last duration. */
static TimestampTz
get_scheduled_time(const StreamTable *table)
{
	double delay_ms = (double) table->definition.schedule_ms * (1 - SCHEDULE_MARGIN) -
	                  2 * table->state.last_refresh_ms;

	return TimestampTzPlusMilliseconds(Max(table->state.as_of, table->scheduling->refreshed_at),
	                                   (int64) Max(delay_ms, 0));
}

/*
 * Returns true if the table must be built now. One that was filled at creation, is not continuous
 * and has no reader keeps those rows until its first refresh.
 */
static bool
needs_initial_build(const StreamTable *table)
{
	return !is_version_built(table) &&
	       (is_continuous_table(table) || table->definition.filled_at == 0 ||
	        table->state.built_version != 0 || OidIsValid(table->output.buffer.relid));
}

static bool
is_refresh_due(const StreamTable *table)
{
	if (needs_initial_build(table) || is_refresh_requested(table))
		return true;
	if (table->state.is_current || table->definition.schedule_ms == MANUAL)
		return false;
	if (!is_continuous_table(table))
		return table->state.last_error != NULL ||
		       GetCurrentTimestamp() >= get_scheduled_time(table);
	return has_pending_changes(table) || table->state.last_error != NULL ||
	       is_time_refresh_due(table);
}

/* Returns true if its state may be built early, so that its first refresh is a delta too. */
static bool
can_prebuild_state(const StreamTable *table)
{
	return !is_version_built(table) && !table->scheduling->has_tried_state_build &&
	       !table->plan->reads_sources;
}

/* Returns true if each of `inputs` is consistent, and has a buffer that is or can be started. */
static bool
can_worker_read_inputs(const List *inputs)
{
	foreach_oid(relid, inputs)
	{
		const Input *input = find_input(relid);
		const StreamTable *upstream = find_stream_table(relid);

		if (input == NULL || !OidIsValid(input->buffer.relid) || !is_input_consistent(input) ||
		    (upstream != NULL && has_running_job(upstream) && !is_buffer_active(&input->buffer)))
			return false;
	}
	return true;
}

/* Returns true if a worker could refresh the table now, whether or not that is due. */
static bool
can_start_job(const StreamTable *table)
{
	const TableState *state = &table->state;

	return !state->in_main_lane && !has_worker(table) && !table->definition.is_suspended &&
	       table->has_assigned_inputs && state->version == table->definition.version &&
	       get_watermark_lsn(table) >= table->scheduling->min_refresh_lsn &&
	       can_retry_table(table) && can_worker_read_inputs(state->target_inputs) &&
	       (!has_valid_read_offsets(table) || can_worker_read_inputs(state->inputs));
}

/* Returns true if an inactive upstream table blocks `table`, and no request overrides that. */
static bool
is_table_blocked(const StreamTable *table)
{
	return OidIsValid(table->state.blocked_by) && !is_named_refresh_requested(table);
}

bool
is_any_job_due(void)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (can_start_job(table) && !is_table_blocked(table) &&
		    (is_refresh_due(table) || can_prebuild_state(table)))
			return true;
	return false;
}

static uint64
get_max_staleness_ms(const StreamTable *table)
{
	return table->definition.schedule_ms == MANUAL ? PG_UINT64_MAX
	                                               : (uint64) table->definition.schedule_ms;
}

/*
 * Returns true if `table` is continuous, has several inputs, and the one of `stale_tables` with the
 * longest schedule is due. They are then all refreshed together.
 */
static bool
is_joint_refresh_due(const StreamTable *table, const List *stale_tables)
{
	uint64 max_staleness_ms = 0;
	bool is_due = false;

	if (!is_continuous_table(table) ||
	    list_length(list_union_oid(table->state.target_inputs, NIL)) < 2)
		return false;
	foreach_ptr(StreamTable, upstream, stale_tables)
		max_staleness_ms = Max(max_staleness_ms, get_max_staleness_ms(upstream));
	foreach_ptr(StreamTable, upstream, stale_tables)
		is_due |= get_max_staleness_ms(upstream) == max_staleness_ms &&
		          (has_running_job(upstream) ? has_pending_changes(table) && max_staleness_ms == 0
		                                     : upstream->plan != NULL && is_refresh_due(upstream));
	return is_due;
}

/* Omits the tables that have no inputs. They fit any batch, so only a sync waits for them. */
static List *
filter_tables_with_frontier(const List *tables)
{
	List *result = NIL;

	foreach_ptr(StreamTable, table, tables)
		if (table->state.frontier != InvalidXLogRecPtr)
			result = lappend(result, table);
	return result;
}

/* Returns the tables to refresh together for `table`, with that one last, or NIL if none is due. */
static List *
collect_job_tables(StreamTable *table)
{
	List *inactive_tables = NIL;
	List *stale_tables =
		find_stale_upstream_tables(table, is_named_refresh_requested(table), &inactive_tables);

	foreach_ptr(StreamTable, upstream, list_concat_copy(stale_tables, inactive_tables))
		if (!is_version_built(upstream))
			return NIL;
	if (is_refresh_requested(table))
		return lappend(stale_tables, table);
	stale_tables = filter_tables_with_frontier(stale_tables);
	if (is_joint_refresh_due(table, stale_tables) ||
	    (table->definition.schedule_ms > 0 && is_refresh_due(table)))
		return lappend(stale_tables, table);
	if (!is_refresh_due(table) && !can_prebuild_state(table))
		return NIL;
	if (get_input_frontier(table).is_consistent)
		return list_make1(table);
	return needs_initial_build(table) ? lappend(stale_tables, table) : NIL;
}

/*
 * Returns true if all `tables` can start. If they wait only for running jobs, it reserves them, or
 * else they might never all be idle at once.
 */
static bool
try_reserve_tables(const List *tables)
{
	bool must_wait = false;

	foreach_ptr(StreamTable, table, tables)
		if (has_running_job(table) || table->scheduling->is_reserved)
			must_wait = true;
		else if (!can_start_job(table) ||
		         (is_table_blocked(table) && !is_named_refresh_requested(llast(tables))))
			return false;
	foreach_ptr(StreamTable, table, tables)
		table->scheduling->is_reserved = must_wait;
	return !must_wait;
}

/*
 * Adds a job to `jobs`, merged with those that share a table, unless that exceeds the lock budget.
 */
static List *
add_job(List *jobs, List *tables)
{
	List *merged = list_copy(tables), *overlapping_jobs = NIL;

	foreach_ptr(StreamTable, table, tables)
	{
		List *job = table->scheduling->job_tables;

		if (job != NIL && !list_member_ptr(overlapping_jobs, job))
		{
			overlapping_jobs = lappend(overlapping_jobs, job);
			merged = list_concat_unique_ptr(merged, job);
		}
	}
	if (overlapping_jobs != NIL && estimate_job_locks(merged) > get_lock_budget())
		return jobs;
	foreach_ptr(List, job, overlapping_jobs)
		jobs = list_delete_ptr(jobs, job);
	foreach_ptr(StreamTable, table, merged)
		table->scheduling->job_tables = merged;
	return lappend(jobs, merged);
}

/* Orders jobs by when their last table was last dispatched. */
static int
compare_jobs(const ListCell *a, const ListCell *b)
{
	const StreamTable *left = llast(lfirst(a)), *right = llast(lfirst(b));

	if (left->scheduling->job.start_time != right->scheduling->job.start_time)
		return left->scheduling->job.start_time < right->scheduling->job.start_time ? -1 : 1;
	return left->relid < right->relid ? -1 : 1;
}

List *
find_due_jobs(void)
{
	List *jobs = NIL;

	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		table->scheduling->is_reserved = false;
		table->scheduling->job_tables = NIL;
	}
	/* Readers come first, so that they can share the job of a table that they read. */
	for (int i = list_length(get_stream_tables()) - 1; i >= 0; i--)
	{
		StreamTable *table = list_nth(get_stream_tables(), i);
		List *tables = NIL;

		if (needs_index_job(table) && can_retry_table(table) &&
		    table->scheduling->job_tables == NIL)
			jobs = add_job(jobs, list_make1(table));
		else if (can_start_job(table) && !table->scheduling->is_reserved)
			tables = limit_job_to_lock_budget(table, collect_job_tables(table));
		if (tables != NIL && try_reserve_tables(tables))
			jobs = add_job(jobs, tables);
	}
	list_sort(jobs, compare_jobs);
	return jobs;
}

JobAction
choose_job_action(const StreamTable *table, bool is_alone)
{
	bool must_recompute = table->scheduling->request.must_recompute;

	if (is_alone && !must_recompute && needs_index_job(table))
		return ACTION_CREATE_INDEXES;
	if (must_recompute && is_named_refresh_requested(table))
		return ACTION_RECOMPUTE;
	if (has_valid_read_offsets(table))
		return ACTION_CATCH_UP;
	return is_alone && !is_refresh_due(table) ? ACTION_BUILD_STATE : ACTION_REBUILD;
}

/*
 * A table that is already due waits for a batch or a job to end, which runs the scheduler anyway.
 */
TimestampTz
get_next_due_time(TimestampTz latest)
{
	TimestampTz now = GetCurrentTimestamp();

	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		const SchedulingState *scheduling = table->scheduling;
		TimestampTz due_time = scheduling->backoff.retry_time;

		if (table->definition.schedule_ms > 0 && !table->state.is_current)
			due_time = Max(due_time, get_scheduled_time(table));
		else if (table->plan != NULL && depends_on_clock(table))
			due_time = Max(due_time, scheduling->next_time_refresh);
		if (due_time > now)
			latest = Min(latest, due_time);
		if (scheduling->main_lane_backoff.retry_time > now)
			latest = Min(latest, scheduling->main_lane_backoff.retry_time);
	}
	return latest;
}
