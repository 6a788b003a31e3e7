/*
 * Gives jobs to idle workers, and takes in their outcome. `busy_workers` has a bit for each worker.
 */
#ifndef FRESHET_DISPATCH_H
#define FRESHET_DISPATCH_H

#include "nodes/pg_list.h"

/* Returns a Job for each idle worker that has work. */
extern List *dispatch_jobs(uint64 busy_workers);
/* Reads the state that the ended jobs have stored, and updates their tables' SchedulingState. */
extern void collect_jobs(uint64 busy_workers);
/* Ends the job of `worker` with an error that it could not store, such as a failure to connect. */
extern void fail_job(int worker, const char *error);

#endif
