/*
 * A large local table with no key must be read under one snapshot, which would block batches. So a
 * worker reads it into freshet.staged_change, ahead of the staged changes.
 */
#ifndef FRESHET_STAGING_JOB_H
#define FRESHET_STAGING_JOB_H

#include "proto/scheduler.h"
#include "sql/sources/mirror/leaf.h"

/* Returns true if a worker has staged the rows of `leaf`. Otherwise it requests one. */
extern bool poll_staging_job(Leaf *leaf);

/* Gives `worker` the next leaf that needs one. Returns its job, or NULL. */
extern StagingJob *assign_staging_job(int worker);
/* Releases the leaves whose worker is no longer in `busy_workers`. */
extern void collect_staging_jobs(uint64 busy_workers);
/* Invalidates the leaf that `worker` was reading, if any. */
extern void fail_staging_job(int worker, const char *error);

/* Runs in the worker. Does nothing if the load has been restarted since the job was assigned. */
extern void run_staging_job(const StagingJob *job);

#endif
