/* The worker pool: connections that run the engine's jobs. Each is opened on first use and kept. */
#ifndef FRESHET_APPLIER_WORKER_POOL_H
#define FRESHET_APPLIER_WORKER_POOL_H

#include "applier/util/engine_connection.h"
#include "proto/scheduler.h"
#include "proto/wire.h"

typedef struct WorkerPool
{
	PGconn *workers[MAX_WORKERS];
	char *errors[MAX_WORKERS]; /* job errors not yet reported to the engine */
	uint64 busy_workers;       /* a bit for each worker that is running a job */
	bool has_finished_job;     /* since the scheduler last ran */
} WorkerPool;

/* Starts each job in `result` on its worker. A failure is saved for report_job_errors. */
extern void start_jobs(WorkerPool *pool, const char *conninfo, const SchedulerResult *result);

/*
 * Fills `sockets`, which has MAX_WORKERS elements, by worker index. Returns the number to poll,
 * which ends at the last connected worker.
 */
extern int get_worker_sockets(const WorkerPool *pool, struct pollfd *sockets);

/*
 * Reads from the workers whose `sockets` are ready. Returns false if a busy worker's connection was
 * lost: its job may still be running, so the engine must restart.
 */
extern bool read_worker_results(WorkerPool *pool, const struct pollfd *sockets, int socket_count);

/* Passes the saved errors of finished jobs to freshet.fail_job. Returns false on failure. */
extern bool report_job_errors(WorkerPool *pool);

/* Closes all worker connections and resets `pool`. */
extern void close_worker_pool(WorkerPool *pool);

#endif
