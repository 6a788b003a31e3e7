/* Serializes calls on the engine connection, and detects that it has been replaced. */
#include "postgres_fe.h"

#include <pthread.h>
#include <stdatomic.h>

#include "applier/util/engine_connection.h"

#define MAX_PARAMS 8

const char apply_statement[] = "SELECT freshet.apply_batch($1, $2, $3, $4, $5)";

static PGconn *engine_connection;
static bool is_prepared;
static atomic_int generation;

/* A ticket lock, which is granted in FIFO order so that a busy receiver cannot starve others. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t lock_released = PTHREAD_COND_INITIALIZER;
static uint64 next_ticket, served_ticket;

static _Thread_local int thread_generation;
static _Thread_local int lock_depth;

void
set_engine_connection(PGconn *connection)
{
	static int last_generation;

	lock_engine_connection();
	PQfinish(engine_connection);
	engine_connection = connection;
	is_prepared = false;
	generation = thread_generation = connection != NULL ? ++last_generation : 0;
	unlock_engine_connection();
}

int
get_engine_generation(void)
{
	return generation;
}

void
invalidate_engine_connection(void)
{
	generation = 0;
}

bool
bind_engine_generation(void)
{
	thread_generation = generation;
	return thread_generation != 0;
}

bool
is_engine_generation_current(void)
{
	return thread_generation != 0 && thread_generation == generation;
}

/* Calls wait_hook every second while it waits, so that a receiver keeps sending status updates. */
void
lock_engine_connection(void)
{
	uint64 ticket;

	if (lock_depth++ > 0)
		return;
	pthread_mutex_lock(&mutex);
	for (ticket = next_ticket++; served_ticket != ticket;)
	{
		struct timespec deadline;

		clock_gettime(CLOCK_REALTIME, &deadline);
		deadline.tv_sec++;
		if (pthread_cond_timedwait(&lock_released, &mutex, &deadline) == 0)
			continue;
		pthread_mutex_unlock(&mutex);
		wait_hook(-1, 0);
		pthread_mutex_lock(&mutex);
	}
	pthread_mutex_unlock(&mutex);
}

void
unlock_engine_connection(void)
{
	PGTransactionStatusType status;

	if (--lock_depth > 0)
		return;
	status = PQtransactionStatus(engine_connection);
	if (status == PQTRANS_INTRANS || status == PQTRANS_INERROR)
		PQclear(PQexec(engine_connection, "ROLLBACK"));
	pthread_mutex_lock(&mutex);
	served_ticket++;
	pthread_cond_broadcast(&lock_released);
	pthread_mutex_unlock(&mutex);
}

/* Sends `statement` and returns its result, or NULL. The caller must hold the lock. */
static PGresult *
run_engine_statement(const char *statement, int param_count, const char *const *values,
                     const int *lengths)
{
	int formats[MAX_PARAMS];

	for (int i = 0; i < param_count; i++)
		formats[i] = lengths != NULL && lengths[i] >= 0;
	if (statement != apply_statement)
		return wait_for_result(engine_connection,
		                       PQsendQueryParams(engine_connection, statement, param_count, NULL,
		                                         values, lengths, formats, 0),
		                       NO_TIMEOUT);
	is_prepared =
		is_prepared ||
		consume_result(check_result(engine_connection,
	                                PQprepare(engine_connection, "apply", statement, 0, NULL)));
	if (!is_prepared)
		return NULL;
	return wait_for_result(
		engine_connection,
		PQsendQueryPrepared(engine_connection, "apply", param_count, values, lengths, formats, 0),
		NO_TIMEOUT);
}

PGresult *
call_engine_binary(const char *statement, int param_count, const char *const *values,
                   const int *lengths)
{
	PGresult *result = NULL;

	lock_engine_connection();
	if (is_engine_generation_current())
		result = run_engine_statement(statement, param_count, values, lengths);
	else
		set_failure("engine connection was closed");
	if (result == NULL)
		set_failure_kind(FAILURE_ENGINE);
	if (is_engine_generation_current() && PQstatus(engine_connection) != CONNECTION_OK)
		invalidate_engine_connection();
	unlock_engine_connection();
	return result;
}

PGresult *
call_engine(const char *statement, int param_count, const char *const *values)
{
	return call_engine_binary(statement, param_count, values, NULL);
}
