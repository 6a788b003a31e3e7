/* Keeps the workers' locks within their budget, and keeps them from blocking DDL. */
#ifndef FRESHET_JOB_LOCKS_H
#define FRESHET_JOB_LOCKS_H

#include "sql/refresh/stream_table.h"

/* These estimate the number of lock table entries that one refresh, or a job of `tables`, takes. */
extern int estimate_refresh_locks(const StreamTable *table);
extern int estimate_job_locks(const List *tables);
/* Returns `job`, which is for `table`, or if it is too large its first tables that fit. */
extern List *limit_job_to_lock_budget(StreamTable *table, List *job);
/* Returns true if `job` fits the lock budget beside the running jobs, or none is running. */
extern bool has_worker_lock_budget(const List *job);
/* Cancels the jobs that DDL waits for, and those whose table was redefined or suspended. */
extern void cancel_blocking_jobs(void);

#endif
