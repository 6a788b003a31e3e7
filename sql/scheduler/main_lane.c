#include "postgres.h"

#include "miscadmin.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "sql/refresh/history.h"
#include "sql/refresh/thresholds.h"
#include "sql/scheduler/job_locks.h"
#include "sql/scheduler/main_lane.h"
#include "sql/scheduler/pool.h"
#include "sql/scheduler/scheduling.h"
#include "sql/scheduler/time_refresh.h"
#include "sql/sources/batch.h"
#include "sql/sources/sources.h"
#include "sql/util/lock_budget.h"
#include "sql/util/settings.h"
#include "sql/util/subtransaction.h"

/*
 * Several tables share one subtransaction, a *slice*, because many subtransactions slow a server
 * down. A failure undoes the whole slice, so each ends after a time, which grows with every slice.
 */
#define FIRST_SLICE_MS 10
#define SLICE_GROWTH 1.1

/* Once a batch has taken this many budgets, each further table gets only a fraction of one. */
#define BUDGETS_PER_BATCH 2
#define LATE_BUDGET_FRACTION 0.1

/* A batch gets one budget for this many changed rows, and at most MAX_BUDGETS_FOR_ROWS. */
#define ROWS_PER_BUDGET 40000.0
#define MAX_BUDGETS_FOR_ROWS 3

#define MAX_MAIN_LANE_BACKOFF_MS 10000

/* One pass over the main lane. */
typedef struct LanePass
{
	const List *tables;
	TimestampTz start_time;
	double budget_ms;
	double slice_ms;
	bool includes_time_refreshes;
	Refresh *refreshes; /* parallel to `tables`; `table` is set in those that have run */
	int next_index;
	int reserved_lock_count; /* for the change buffers that are written afterwards */
} LanePass;

static TimeoutId budget_timeout;
static volatile sig_atomic_t is_budget_exceeded;

/* Cancels the running refresh. */
static void
handle_budget_timeout(void)
{
	is_budget_exceeded = true;
	QueryCancelPending = true;
	InterruptPending = true;
}

/* SubtransactionCallback. Calls run_refresh, and cancels it after refresh->limit_ms. */
static void
run_refresh_with_timeout(void *argument)
{
	Refresh *refresh = argument;

	if (budget_timeout < USER_TIMEOUT)
		budget_timeout = RegisterTimeout(USER_TIMEOUT, handle_budget_timeout);
	enable_timeout_after(budget_timeout, (int) Max(refresh->limit_ms, 1));
	run_refresh(refresh);
	disable_timeout(budget_timeout, false);
	CHECK_FOR_INTERRUPTS();
}

/*
 * Clears the timeout after `error`, and backs off if the budget was exceeded. Returns the reason.
 */
static const char *
handle_refresh_error(Refresh *refresh, const ErrorData *error)
{
	StreamTable *table = refresh->table;
	Backoff *backoff = &table->scheduling->main_lane_backoff;
	bool is_too_slow;

	disable_timeout(budget_timeout, false);
	is_too_slow = is_budget_exceeded || error->sqlerrcode == ERRCODE_REFRESH_DECLINED;
	if (is_budget_exceeded)
		QueryCancelPending = false;
	is_budget_exceeded = false;
	ereport(DEBUG1, errmsg("stream table %u left the main lane: %s", table->relid, error->message));
	if (is_transient_error(error))
		return "it was locked";
	if (!is_too_slow)
		return FAILED_REASON;
	if (GetCurrentTimestamp() >
	    TimestampTzPlusMilliseconds(backoff->retry_time, 2L * MAX_MAIN_LANE_BACKOFF_MS))
		backoff->failure_count = 0;
	/* The first violation causes no delay, since it may be due to one large change. */
	increase_backoff_delay(backoff, GetCurrentTimestamp(),
	                       backoff->failure_count > 0 ? MAX_MAIN_LANE_BACKOFF_MS : 0);
	record_violation(table, MAIN_LANE_BUDGET,
	                 Max(refresh->expected_ms, get_elapsed_ms(refresh->start_time)));
	return TOO_SLOW_REASON;
}

/* Returns true if this transaction has changed a column that the table reads. */
static bool
has_changed_input(const StreamTable *table)
{
	foreach_oid(relid, table->state.inputs)
		if (has_relevant_change(find_input(relid),
		                        list_nth(table->plan->scans, foreach_current_index(relid))))
			return true;
	return false;
}

/* Advances to the next table to refresh and returns it, or NULL. Marks those that must leave. */
static StreamTable *
find_next_table(LanePass *pass)
{
	for (; pass->next_index < list_length(pass->tables); pass->next_index++)
	{
		StreamTable *table = list_nth(pass->tables, pass->next_index);
		SchedulingState *scheduling = table->scheduling;

		if (!table->state.in_main_lane || scheduling->eviction_reason != NULL)
			continue;
		scheduling->eviction_reason = get_pool_reason(table);
		if (scheduling->eviction_reason == NULL &&
		    (has_changed_input(table) ||
		     (pass->includes_time_refreshes && is_time_refresh_due(table))))
			return table;
	}
	return NULL;
}

/*
 * Returns the time limit for `table`. DDL waits for a refresh that probes a source in place, so
 * that gets no more than MAX_BUDGETS_FOR_ROWS. A worker, which can be canceled, takes over.
 */
static double
compute_refresh_limit_ms(const LanePass *pass, const StreamTable *table)
{
	bool is_late = get_elapsed_ms(pass->start_time) > BUDGETS_PER_BATCH * pass->budget_ms;
	double limit_ms = pass->budget_ms * (is_late ? LATE_BUDGET_FRACTION : 1);

	foreach_ptr(ScanOp, scan, table->plan->scans)
		if (scan->is_probed && !scan->needs_mirror && !scan->reads_stream_table)
			return Min(limit_ms, MAX_BUDGETS_FOR_ROWS * settings.main_lane_budget);
	return limit_ms;
}

/* SubtransactionCallback. Refreshes the next tables of a LanePass, for about slice_ms. */
static void
run_refresh_slice(void *argument)
{
	LanePass *pass = argument;
	TimestampTz start_time = GetCurrentTimestamp();
	StreamTable *table;

	while ((table = find_next_table(pass)) != NULL)
	{
		Refresh *refresh = &pass->refreshes[pass->next_index];

		if (!has_lock_budget(estimate_refresh_locks(table) + pass->reserved_lock_count))
		{
			table->scheduling->eviction_reason = LOCK_BUDGET_REASON;
			continue;
		}
		pass->reserved_lock_count += OidIsValid(table->output.buffer.relid);
		*refresh = (Refresh){.table = table,
		                     .limit_ms = compute_refresh_limit_ms(pass, table),
		                     .advances_clock = is_time_refresh_due(table)};
		run_refresh_with_timeout(refresh);
		pass->next_index++;
		if (get_elapsed_ms(start_time) > pass->slice_ms)
			break;
	}
}

/* Runs slices to the end of the lane. After an error it repeats the slice without that table. */
static void
run_refresh_slices(LanePass *pass)
{
	while (find_next_table(pass) != NULL)
	{
		int first_index = pass->next_index;
		ErrorData *error = run_in_subtransaction(run_refresh_slice, pass);
		Refresh *failed = &pass->refreshes[pass->next_index];

		pass->slice_ms *= SLICE_GROWTH;
		if (error == NULL)
			continue;
		if (pass->next_index == list_length(pass->tables) || failed->table == NULL)
			ReThrowError(error);
		failed->table->scheduling->eviction_reason = handle_refresh_error(failed, error);
		for (int i = first_index; i <= pass->next_index; i++)
		{
			discard_change(&((StreamTable *) list_nth(pass->tables, i))->output);
			pass->refreshes[i].table = NULL;
		}
		pass->next_index = first_index;
	}
}

/* Publishes the change of a successful refresh, and records the refresh. */
static void
finish_refresh(const Refresh *refresh)
{
	StreamTable *table = refresh->table;
	int64 refresh_count = table->state.refresh_count;

	publish_change(&table->output);
	record_refresh(refresh);
	if (refresh->advances_clock)
		record_time_refresh(table, refresh->duration_ms);
	if (table->state.refresh_count != refresh_count)
		save_table_state(table);
}

/*
 * Returns the time that one table may take. A large batch extends it: all tables have already
 * waited for that batch, and buffering it for the pool would take as long as applying it.
 */
static double
compute_budget_ms(void)
{
	const Batch *batch = get_batch();
	double budget_count = Min((double) batch->row_count / ROWS_PER_BUDGET, MAX_BUDGETS_FOR_ROWS);

	if (batch->start_time == 0)
		return settings.main_lane_budget;
	return Max(settings.main_lane_budget * Max(budget_count, 1), get_elapsed_ms(batch->start_time));
}

void
run_main_lane(bool includes_time_refreshes)
{
	LanePass pass = {.tables = get_stream_tables(),
	                 .start_time = GetCurrentTimestamp(),
	                 .budget_ms = compute_budget_ms(),
	                 .slice_ms = FIRST_SLICE_MS,
	                 .includes_time_refreshes = includes_time_refreshes,
	                 .refreshes = palloc0(list_length(get_stream_tables()) * sizeof(Refresh))};

	foreach_ptr(Input, input, get_wal_inputs())
		pass.reserved_lock_count += !is_change_empty(input->change);
	run_refresh_slices(&pass);

	/* An evicted table takes its read offsets before this transaction's changes are published. */
	foreach_ptr(StreamTable, table, pass.tables)
		if (table->scheduling->eviction_reason != NULL)
			move_table_to_pool(table, table->scheduling->eviction_reason);
	foreach_ptr(Input, input, get_wal_inputs())
		input->methods->wal->save_change(input);
	for (int i = 0; i < list_length(pass.tables); i++)
		if (pass.refreshes[i].table != NULL)
			finish_refresh(&pass.refreshes[i]);
}

bool
apply_backlog_in_main_lane(StreamTable *table)
{
	Refresh refresh = {.table = table, .limit_ms = settings.main_lane_budget};
	ErrorData *error = run_in_subtransaction(run_refresh_with_timeout, &refresh);

	if (error == NULL)
	{
		finish_refresh(&refresh);
		return true;
	}
	discard_change(&table->output);
	set_state_text(table, &table->state.lane_reason, handle_refresh_error(&refresh, error));
	save_table_state(table);
	return false;
}
