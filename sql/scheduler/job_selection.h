/*
 * Decides which tables in the pool are due, and groups them into jobs. A table must see all its
 * inputs as of one batch. So if they differ, it shares a job, and thereby a snapshot, with its
 * stale upstream tables.
 */
#ifndef FRESHET_JOB_SELECTION_H
#define FRESHET_JOB_SELECTION_H

#include "sql/scheduler/scheduling.h"

/* Returns the jobs that could start, each a List of StreamTable, the longest waiting first. */
extern List *find_due_jobs(void);
/* Returns the action for `table` in its job. `is_alone` says that the job has no other table. */
extern JobAction choose_job_action(const StreamTable *table, bool is_alone);
/* Returns true if some table is due and could be given to a worker. */
extern bool is_any_job_due(void);
/* Returns the earliest future time at which a table becomes due, or `latest` if that is earlier. */
extern TimestampTz get_next_due_time(TimestampTz latest);

#endif
