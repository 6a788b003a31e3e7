/* Sends jobs to worker connections asynchronously, and collects their errors. */
#include "postgres_fe.h"

#include "applier/cli/worker_pool.h"

static uint64
get_worker_bit(int worker)
{
	return UINT64CONST(1) << worker;
}

/* Saves last_failure.message, after `prefix`, as the error of the job of `worker`. */
static void
save_job_error(WorkerPool *pool, int worker, const char *prefix)
{
	free(pool->errors[worker]);
	pool->errors[worker] = psprintf("%s%s", prefix, last_failure.message);
}

/* Calls freshet.run_job asynchronously. Returns false on failure. */
static bool
send_job(PGconn *connection, const Job *job)
{
	StringInfoData packed;
	bool is_sent;

	initStringInfo(&packed);
	pack_message(&job->base, &packed);
	is_sent = PQsendQueryParams(connection, "CALL freshet.run_job($1)", 1, NULL,
	                            (const char *[]){packed.data}, &packed.len, (int[]){1}, 0);
	free(packed.data);
	return is_sent || set_libpq_failure(connection, NULL);
}

/* Sends `job` to its worker, connecting first if necessary. On failure, saves the error. */
static void
start_job(WorkerPool *pool, const char *conninfo, const Job *job)
{
	int worker = (int) job->worker;
	PGconn **connection = &pool->workers[worker];
	bool is_connected =
		*connection != NULL || (*connection = open_connection(conninfo, PURPOSE_REFRESH)) != NULL;

	if (is_connected && send_job(*connection, job))
	{
		pool->busy_workers |= get_worker_bit(worker);
		return;
	}
	save_job_error(pool, worker, "could not start worker: ");
	close_connection(connection);
	pool->has_finished_job = true;
}

void
start_jobs(WorkerPool *pool, const char *conninfo, const SchedulerResult *result)
{
	for (size_t i = 0; i < result->n_jobs; i++)
		if (result->jobs[i]->worker < MAX_WORKERS)
			start_job(pool, conninfo, result->jobs[i]);
}

int
get_worker_sockets(const WorkerPool *pool, struct pollfd *sockets)
{
	int socket_count = 0;

	for (int worker = 0; worker < MAX_WORKERS; worker++)
	{
		sockets[worker] = (struct pollfd){PQsocket(pool->workers[worker]), POLLIN};
		socket_count = pool->workers[worker] != NULL ? worker + 1 : socket_count;
	}
	return socket_count;
}

/* Consumes the available results of `worker`. Returns false if it disconnected during a job. */
static bool
read_worker(WorkerPool *pool, int worker)
{
	PGconn *connection = pool->workers[worker];
	bool is_busy = (pool->busy_workers & get_worker_bit(worker)) != 0;

	if (!PQconsumeInput(connection))
	{

		set_libpq_failure(connection, NULL);
		close_connection(&pool->workers[worker]);
		return !is_busy;
	}
	while (is_busy && !PQisBusy(connection))
	{
		PGresult *result = PQgetResult(connection);

		is_busy = result != NULL;
		if (!is_busy)
		{
			pool->busy_workers &= ~get_worker_bit(worker);
			pool->has_finished_job = true;
		}
		else if (check_result(connection, result) != NULL)
			PQclear(result);
		else
			save_job_error(pool, worker, "");
	}
	return true;
}

bool
read_worker_results(WorkerPool *pool, const struct pollfd *sockets, int socket_count)
{
	for (int worker = 0; worker < socket_count; worker++)
		if (sockets[worker].revents != 0 && !read_worker(pool, worker))
			return false;
	return true;
}

bool
report_job_errors(WorkerPool *pool)
{
	for (int worker = 0; worker < MAX_WORKERS; worker++)
	{
		bool is_reported;

		if (pool->errors[worker] == NULL || (pool->busy_workers & get_worker_bit(worker)) != 0)
			continue;
		is_reported =
			consume_result(call_engine("SELECT freshet.fail_job($1, $2)",
		                               QUERY_PARAMS(NUMBER_TEXT(worker), pool->errors[worker])));
		free(pool->errors[worker]);
		pool->errors[worker] = NULL;
		if (!is_reported)
			return false;
	}
	return true;
}

void
close_worker_pool(WorkerPool *pool)
{
	for (int worker = 0; worker < MAX_WORKERS; worker++)
	{
		close_connection(&pool->workers[worker]);
		free(pool->errors[worker]);
	}
	*pool = (WorkerPool){0};
}
