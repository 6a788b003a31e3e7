#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/refresh/costs.h"
#include "sql/scheduler/admission.h"
#include "sql/scheduler/assignment.h"
#include "sql/scheduler/buffer_retention.h"
#include "sql/scheduler/cleanup.h"
#include "sql/scheduler/dispatch.h"
#include "sql/scheduler/engine.h"
#include "sql/scheduler/job_locks.h"
#include "sql/scheduler/job_selection.h"
#include "sql/scheduler/main_lane.h"
#include "sql/scheduler/planning.h"
#include "sql/scheduler/pool.h"
#include "sql/scheduler/retry.h"
#include "sql/scheduler/scheduler.h"
#include "sql/scheduler/source_access.h"
#include "sql/scheduler/sync_status.h"
#include "sql/scheduler/time_refresh.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/sources/source_database.h"
#include "sql/sources/sources.h"
#include "sql/util/shmem.h"

#define IDLE_INTERVAL_MS 1000
#define BUSY_INTERVAL_MS 100

/* Takes in DDL, and the requests of waiting callers. */
static void
process_invalidations(void)
{
	update_definitions();
	check_fingerprints();
	consume_sync_requests();
}

void
begin_applier_call(void)
{
	open_main_engine();
	if (is_engine_prepared())
		return;
	process_invalidations();
	update_plans();
	assign_inputs();
	/* An inconsistent input records no change unless its readers have read offsets. */
	evict_inconsistent_tables();
	mark_engine_prepared();
}

bool
end_batch(void)
{
	bool has_pool_changed;

	advance_batch_lsn();
	advance_stream_snapshot(get_previous_watermark(NIL).lsn, get_batch_lsn(),
	                        find_source_database(LOCAL_SOURCE_DB)->stream_lsn);
	process_invalidations();
	foreach_ptr(Input, input, get_wal_inputs())
	{
		if (is_rebuild_cheaper_than_lookups(input))
			input->methods->wal->skip_lookups(input);
		input->methods->wal->end_batch(input);
	}
	run_main_lane(true);
	has_pool_changed = update_pool_states();
	save_source_database(find_source_database(LOCAL_SOURCE_DB));
	reset_previous_batch_lsn();
	return has_pool_changed;
}

void
evict_inconsistent_tables(void)
{
	run_main_lane(false);
	update_pool_states();
}

bool
has_pending_scheduler_work(void)
{
	foreach_ptr(Input, input, get_wal_inputs())
		if (!is_input_consistent(input))
			return true;
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (table->plan == NULL && !has_running_job(table) && can_retry_table(table))
			return true;
	return is_input_assignment_requested();
}

/* Returns true if a time-based refresh is due, or a fence that no local stream may deliver. */
static bool
needs_empty_batch(void)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (table->state.in_main_lane && table->plan != NULL && is_time_refresh_due(table))
			return true;
	return get_batch_lsn() < copy_shared_state().requested_fence_lsn;
}

/*
 * Assigns inputs if necessary, and loads. Returns the delay until the next load step, or NO_TIMER.
 */
static int
maintain_inputs(void)
{
	int delay_ms;

	if (consume_source_invalidation())
		request_cleanup(false);
	if (is_input_assignment_requested() || GetCurrentTimestamp() >= get_next_cleanup_time())
		assign_inputs();
	/* A table must leave the main lane before a load changes its input. */
	run_main_lane(false);
	delay_ms = advance_source_loads();
	if (is_input_assignment_requested())
		assign_inputs();
	return delay_ms;
}

/* Returns true if a worker has a job, which cancel_blocking_jobs must then watch. */
static bool
is_any_job_running(void)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (has_running_job(table))
			return true;
	return false;
}

/* Returns the milliseconds until a load step, a cleanup or a table is due, up to the interval. */
static int
compute_wait_ms(int load_delay_ms)
{
	TimestampTz now = GetCurrentTimestamp();
	int wait_ms = choose_shorter_delay(
		has_pending_scheduler_work() || is_any_job_running() ? BUSY_INTERVAL_MS : IDLE_INTERVAL_MS,
		load_delay_ms);
	TimestampTz latest = Min(TimestampTzPlusMilliseconds(now, wait_ms), get_next_cleanup_time());

	return (int) TimestampDifferenceMilliseconds(now, get_next_due_time(latest));
}

int
run_scheduler(uint64 busy_workers, List **jobs)
{
	int load_delay_ms;
	bool has_more_to_trim;

	collect_jobs(busy_workers);
	process_invalidations();
	update_plans();
	cancel_blocking_jobs();
	if (needs_empty_batch())
		end_batch();
	load_delay_ms = maintain_inputs();
	move_tables_to_main_lane();
	update_pool_states();
	has_more_to_trim = trim_change_buffers();
	*jobs = dispatch_jobs(busy_workers);
	update_pool_states();
	return has_more_to_trim ? 0 : compute_wait_ms(load_delay_ms);
}
