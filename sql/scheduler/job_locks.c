#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/refresh/table_plan.h"
#include "sql/scheduler/job_locks.h"
#include "sql/scheduler/scheduling.h"
#include "sql/util/lock_budget.h"
#include "sql/util/shmem.h"

/* A job is checked for cancellation once it is this old, and then at this interval. */
#define CANCEL_CHECK_MS 250

/* A stored operator has a table and an index. An input also has a change buffer. */
int
estimate_refresh_locks(const StreamTable *table)
{
	return 2 * list_length(table->state.state_tables) +
	       3 * list_length(table->state.target_inputs) + 3;
}

/* A build locks each new relation in about two modes. */
int
estimate_job_locks(const List *tables)
{
	int lock_count = 0;

	foreach_ptr(StreamTable, table, tables)
	{
		lock_count += estimate_refresh_locks(table);
		if (table->plan != NULL && !has_matching_signature(table))
			lock_count += 2 * LOCKS_PER_NEW_TABLE * (list_length(table->plan->stored) - 1);
	}
	return lock_count;
}

/* The remaining tables follow in later jobs, once their inputs show the same batch. */
List *
limit_job_to_lock_budget(StreamTable *table, List *job)
{
	List *prefix = NIL;
	int lock_count = 0;

	table->scheduling->exceeds_lock_budget =
		list_length(job) > 1 && estimate_job_locks(job) > get_lock_budget();
	if (!table->scheduling->exceeds_lock_budget)
		return job;
	foreach_ptr(StreamTable, member, get_stream_tables())
		if (list_member_ptr(job, member))
		{
			lock_count += estimate_job_locks(list_make1(member));
			if (prefix != NIL && lock_count > get_lock_budget())
				break;
			prefix = lappend(prefix, member);
		}
	return prefix;
}

/* The compiler bounds the locks of a single table. */
bool
has_worker_lock_budget(const List *job)
{
	int lock_count = 0;

	foreach_ptr(StreamTable, table, get_stream_tables())
		if (has_worker(table))
			lock_count += table->scheduling->job.lock_count;
	return lock_count == 0 || lock_count + estimate_job_locks(job) <= get_lock_budget();
}

static void
mark_job_canceled(int worker)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
		table->scheduling->job.is_canceled |=
			has_worker(table) && table->scheduling->job.worker == worker;
}

/* Readers queue behind a waiting DROP or ALTER TABLE, and a refresh may never end. */
void
cancel_blocking_jobs(void)
{
	static TimestampTz last_check_time;
	List *running = NIL, *obsolete = NIL;

	if (get_elapsed_ms(last_check_time) < CANCEL_CHECK_MS)
		return;
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (has_running_job(table) &&
		    get_elapsed_ms(table->scheduling->job.start_time) > CANCEL_CHECK_MS)
		{
			running = lappend_oid(running, table->relid);
			if (table->definition.is_suspended || table->state.version != table->definition.version)
				obsolete = lappend_oid(obsolete, table->relid);
		}
	if (running == NIL)
		return;
	last_check_time = GetCurrentTimestamp();
	foreach_ptr(Row, row,
	            query_catalog("SELECT * FROM freshet.cancel_jobs($1, $2, $3)",
	                          make_array_arg(running, OIDOID), make_array_arg(obsolete, OIDOID),
	                          make_oid_arg(ENGINE_LOCK_KIND)))
		mark_job_canceled(
			find_stream_table(DatumGetObjectId(row->values[0]))->scheduling->job.worker);
}
