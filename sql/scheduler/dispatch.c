#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/refresh/progress.h"
#include "sql/refresh/table_plan.h"
#include "sql/scheduler/cleanup.h"
#include "sql/scheduler/dispatch.h"
#include "sql/scheduler/job_locks.h"
#include "sql/scheduler/job_selection.h"
#include "sql/scheduler/retry.h"
#include "sql/scheduler/time_refresh.h"
#include "sql/sources/load/staging_job.h"
#include "sql/util/epoch.h"
#include "sql/util/settings.h"

/* Ends the table's job. An unchanged job_count means that the worker had a transient error. */
static void
collect_table_job(StreamTable *table)
{
	TableState *state = &table->state;
	SchedulingState *scheduling = table->scheduling;
	DispatchedJob job = scheduling->job;
	int64 old_job_count = state->job_count;
	bool was_switching_inputs = !equal(state->inputs, state->target_inputs);

	scheduling->job.action = ACTION_NONE;
	scheduling->job.is_canceled = false;
	if (scheduling->cancel_count < MAX_CANCELED_JOBS)
		scheduling->cancel_count = job.is_canceled ? scheduling->cancel_count + 1 : 0;
	if (job.action != ACTION_CREATE_INDEXES)
		read_table_state(table, InvalidSnapshot);
	/* After a transient error, a source may need a mirror. */
	if (scheduling->missed_assignment || job.action != ACTION_CATCH_UP || was_switching_inputs ||
	    state->job_count == old_job_count)
		request_cleanup(scheduling->missed_assignment);
	scheduling->missed_assignment = false;

	if (state->job_count == old_job_count || state->last_error != NULL)
		delay_retry(table, state->job_count == old_job_count, job.start_time);
	else
	{
		scheduling->backoff = (Backoff){0};
		scheduling->refreshed_at = is_version_built(table) ? job.start_time : 0;
		scheduling->was_within_budget = get_elapsed_ms(job.start_time) < settings.main_lane_budget;
		record_time_refresh(table, state->last_refresh_ms);
		scheduling->time_refresh_lsn = state->checked_lsn;
	}
	if (state->job_count != old_job_count && scheduling->request.lsn <= job.watermark_lsn &&
	    (job.action == ACTION_RECOMPUTE || !scheduling->request.must_recompute))
	{
		scheduling->request.lsn = InvalidXLogRecPtr;
		scheduling->request.must_recompute = false;
	}
	if (job.action != ACTION_CREATE_INDEXES && table->plan != NULL &&
	    !has_matching_signature(table))
		free_table_plan(table);
}

void
collect_jobs(uint64 busy_workers)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (has_worker(table) && !is_worker_busy(busy_workers, table->scheduling->job.worker))
			collect_table_job(table);
	collect_staging_jobs(busy_workers);
}

void
fail_job(int worker, const char *error)
{
	fail_staging_job(worker, error);
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (has_worker(table) && table->scheduling->job.worker == worker)
		{
			bool is_canceled = table->scheduling->job.is_canceled;

			collect_table_job(table);
			if (table->state.in_main_lane || is_canceled)
				continue;
			record_table_error(table, error);
			save_table_state(table);
		}
}

/* Hands the table's stored state over to `worker`, and starts the buffers that it will read. */
static void
start_table_job(StreamTable *table, JobAction action, int worker)
{
	table->scheduling->job = (DispatchedJob){.action = action,
	                                         .worker = worker,
	                                         .lock_count = estimate_job_locks(list_make1(table)),
	                                         .watermark_lsn = get_watermark_lsn(table),
	                                         .start_time = GetCurrentTimestamp()};
	table->scheduling->has_tried_state_build |= action == ACTION_BUILD_STATE;
	if (action == ACTION_CREATE_INDEXES)
		return;
	foreach_oid(relid, table->state.target_inputs)
		start_change_buffer(find_input(relid));
	/* A recomputation may repair rows whose changes its readers never received. */
	if (action == ACTION_RECOMPUTE)
		invalidate_read_offsets(&table->output);
	if (action == ACTION_RECOMPUTE || table->state.is_current)
	{
		clear_table_current(table);
		save_table_state(table);
	}
}

/* Starts each of `tables` on job->worker, and lists them in `job` in dependency order. */
static void
add_job_tables(Job *job, const List *tables)
{
	job->tables = palloc(list_length(tables) * sizeof(TableJob *));
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (list_member_ptr(tables, table))
		{
			TableJob *entry = job->tables[job->n_tables++] = palloc(sizeof(TableJob));

			freshet__table_job__init(entry);
			entry->relid = table->relid;
			entry->action = choose_job_action(table, list_length(tables) == 1);
			start_table_job(table, (JobAction) entry->action, (int) job->worker);
		}
}

/* Staging and dropping come before refreshes. */
List *
dispatch_jobs(uint64 busy_workers)
{
	List *jobs = NIL, *due_jobs = NIL;
	int started_count = 0;

	for (int worker = 0; worker < settings.max_workers; worker++)
	{
		Job job = FRESHET__JOB__INIT;

		if (is_worker_busy(busy_workers, worker))
			continue;
		job.worker = worker;
		job.staging = assign_staging_job(worker);
		job.drop_relid = job.staging == NULL ? consume_table_to_drop() : InvalidOid;
		if (job.staging == NULL && !OidIsValid(job.drop_relid))
		{
			if (started_count == 0)
				due_jobs = find_due_jobs();
			if (started_count == list_length(due_jobs) ||
			    !has_worker_lock_budget(list_nth(due_jobs, started_count)))
				break;
			add_job_tables(&job, list_nth(due_jobs, started_count++));
		}
		job.epoch = get_epoch();
		jobs = lappend(jobs, memcpy(palloc(sizeof(Job)), &job, sizeof(Job)));
	}
	return jobs;
}
