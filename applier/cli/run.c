/*
 * freshet run: serves one database until it is stopped, and reconnects after any failure. The main
 * thread runs the scheduler, dispatches jobs to workers, forwards fences, and keeps one receiver
 * for each source database.
 */
#include "postgres_fe.h"

#include <signal.h>
#include <sys/time.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "applier/cli/metrics.h"
#include "applier/cli/run.h"
#include "applier/cli/status_notifier.h"
#include "applier/cli/worker_pool.h"
#include "applier/receiver/receiver.h"
#include "applier/util/encoding.h"

/* Indexes in the main thread's array of polled sockets. */
enum
{
	WAKEUP_SOCKET,
	FENCE_SOCKET,
	FIRST_WORKER_SOCKET
};

/* The state of the main thread. */
typedef struct Service
{
	const Arguments *arguments;
	WakeupPipe wakeup_pipe;
	PGconn *fence_connection; /* runs freshet.serve_fences */
	WorkerPool pool;
	Receiver *receivers;
	XLogRecPtr fence; /* the last result of freshet.serve_fences */
	int64 next_scheduler_time;
	RetryState retry_state;
} Service;

/* Drops the local slot after the extension was dropped, since nothing else would. */
static const char *const drop_orphaned_slot_query =
	"SELECT pg_drop_replication_slot(slot_name)"
	"  FROM pg_replication_slots JOIN pg_database d ON d.oid = datoid"
	" WHERE slot_name = 'freshet_' || datoid AND datname = current_database() AND NOT active";

/* How long a stop signal waits for the local slot to be confirmed. */
#define SHUTDOWN_TIMEOUT (300 * MILLISECOND)

/* The local database's receiver, or NULL. It is global for request_shutdown. */
static Receiver *_Atomic local_receiver;

static void
exit_on_signal(SIGNAL_ARGS)
{
	_exit(EXIT_SUCCESS);
}

/*
 * Handles SIGTERM and SIGINT. If the local receiver is streaming, the first signal gives it
 * SHUTDOWN_TIMEOUT to confirm its slot. Otherwise the process exits at once.
 */
static void
request_shutdown(SIGNAL_ARGS)
{
	Receiver *receiver = local_receiver;

	if (receiver == NULL || !receiver->is_streaming || receiver->must_exit)
		_exit(EXIT_SUCCESS);
	receiver->must_exit = true;
	setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = SHUTDOWN_TIMEOUT}, NULL);
	wake_thread(&receiver->wakeup_pipe);
}

static void
wake_receivers(const Service *service)
{
	for (const Receiver *receiver = service->receivers; receiver != NULL; receiver = receiver->next)
		wake_thread(&receiver->wakeup_pipe);
}

/*
 * Returns true if the extension is installed, and otherwise sets last_failure. If it is missing,
 * also marks all receivers as orphans and drops the local slot.
 */
static bool
has_extension(Service *service, PGconn *connection)
{
	char *name = consume_value(run_query(
		connection, "SELECT extname FROM pg_extension WHERE extname = 'freshet'", NO_QUERY_PARAMS));
	bool is_missing = name != NULL && *name == '\0', is_present = name != NULL && !is_missing;

	free(name);
	for (Receiver *receiver = service->receivers; is_missing && receiver != NULL;
	     receiver = receiver->next)
		receiver->is_orphan = true;
	wake_receivers(service);
	if (is_missing && execute_command(connection, "%s", drop_orphaned_slot_query))
		set_failure(MISSING_EXTENSION_MESSAGE);
	return is_present;
}

/* Calls freshet.serve_fences asynchronously. Returns false on failure. */
static bool
send_fence_call(Service *service)
{
	return PQsendQuery(service->fence_connection, "CALL freshet.serve_fences(NULL)") ||
	       set_libpq_failure(service->fence_connection, NULL);
}

/* Opens the engine and fence connections, and attaches to the engine. Returns false on failure. */
static bool
open_service(Service *service)
{
	const char *conninfo = service->arguments->conninfo;
	PGconn *engine = open_connection(conninfo, PURPOSE_REFRESH);

	if (engine == NULL || !has_extension(service, engine) ||
	    !execute_command(engine, "SELECT freshet.attach(%d, %s)", FRESHET_FORMAT,
	                     service->arguments->allows_unlimited_wal ? "true" : "false") ||
	    (service->fence_connection = open_connection(conninfo, PURPOSE_COMMAND)) == NULL ||
	    !send_fence_call(service))
	{
		close_connection(&engine);
		return false;
	}
	set_target_encoding(PQparameterStatus(engine, "server_encoding"));
	log_message(PG_LOG_INFO, "serving database \"%s\"", PQdb(engine));
	sd_notify(false, "STATUS=serving");
	set_engine_connection(engine);
	service->fence = InvalidXLogRecPtr;
	service->next_scheduler_time = 0;
	return true;
}

/*
 * Closes the engine, fence and worker connections. Receivers wait for the next engine connection.
 */
static void
close_service(Service *service)
{
	invalidate_engine_connection();
	wake_receivers(service);
	close_worker_pool(&service->pool);
	close_connection(&service->fence_connection);
	set_engine_connection(NULL);
}

/* Returns the active receiver of source_db, starting one if there is none. */
static Receiver *
get_or_start_receiver(Service *service, Oid source_db)
{
	Receiver *receiver = service->receivers;

	while (receiver != NULL &&
	       (receiver->source_db != source_db || receiver->is_orphan || receiver->has_ended))
		receiver = receiver->next;
	if (receiver != NULL)
		return receiver;
	receiver = start_receiver(source_db, service->arguments->conninfo, &service->wakeup_pipe);
	if (source_db == LOCAL_SOURCE_DB)
		local_receiver = receiver;
	receiver->next = service->receivers;
	return service->receivers = receiver;
}

/*
 * Passes each source database's status in `result`, and the last fence, to its receiver. Marks the
 * receivers that `result` omits as orphans.
 */
static void
update_receivers(Service *service, const SchedulerResult *result)
{
	for (Receiver *receiver = service->receivers; receiver != NULL; receiver = receiver->next)
		receiver->is_listed = false;
	for (size_t i = 0; i < result->n_sources; i++)
	{
		Receiver *receiver = get_or_start_receiver(service, result->sources[i]->source_db);
		uint64 config_hash = result->sources[i]->config_hash;
		bool has_remote_task = result->sources[i]->has_remote_task;
		bool has_changes = receiver->target_config_hash != config_hash || has_remote_task ||
		                   receiver->requested_fence != service->fence;

		receiver->is_listed = true;
		receiver->target_config_hash = config_hash;
		receiver->requested_fence = service->fence;
		if (has_remote_task)
			receiver->has_remote_task = true;
		if (has_changes)
			wake_thread(&receiver->wakeup_pipe);
	}
	for (Receiver *receiver = service->receivers; receiver != NULL; receiver = receiver->next)
		if (!receiver->is_listed && !receiver->is_orphan)
		{
			receiver->is_orphan = true;
			wake_thread(&receiver->wakeup_pipe);
		}
}

/* Unlinks and frees the receivers that have ended. */
static void
reap_receivers(Service *service)
{
	for (Receiver **next_pointer = &service->receivers, *receiver;
	     (receiver = *next_pointer) != NULL;)
		if (receiver->has_ended)
		{
			*next_pointer = receiver->next;
			if (receiver == local_receiver)
				local_receiver = NULL;
			free_receiver(receiver);
		}
		else
			next_pointer = &receiver->next;
}

/* Calls freshet.run_scheduler. Returns its result, or NULL on failure. */
static SchedulerResult *
call_scheduler(uint64 busy_workers)
{
	char *text = consume_value(
		call_engine("SELECT freshet.run_scheduler($1)", QUERY_PARAMS(NUMBER_TEXT(busy_workers))));
	size_t length;
	uint8 *packed = text != NULL ? PQunescapeBytea((const uint8 *) text, &length) : NULL;
	SchedulerResult *result =
		packed != NULL ? freshet__scheduler_result__unpack(NULL, length, packed) : NULL;

	if (text != NULL && result == NULL)
		set_failure("could not unpack the result of freshet.run_scheduler");
	PQfreemem(packed);
	free(text);
	return result;
}

/*
 * Reports job errors, calls the scheduler, updates the receivers and starts the returned jobs.
 * Returns false on failure.
 */
static bool
run_scheduler(Service *service)
{
	SchedulerResult *result = NULL;

	service->pool.has_finished_job = false;
	lock_engine_connection();
	if (report_job_errors(&service->pool))
		result = call_scheduler(service->pool.busy_workers);
	if (result != NULL)
		update_receivers(service, result);
	unlock_engine_connection();
	if (result == NULL)
		return false;
	service->next_scheduler_time = get_monotonic_time() + result->wait_ms * MILLISECOND;
	start_jobs(&service->pool, service->arguments->conninfo, result);
	reap_receivers(service);
	freshet__scheduler_result__free_unpacked(result, NULL);
	return true;
}

/*
 * Runs the scheduler. After a failure, records it and schedules a retry. Returns false if the
 * service must reconnect.
 */
static bool
run_scheduler_with_retry(Service *service)
{
	RetryState *retry_state = &service->retry_state;

	if (run_scheduler(service))
	{
		bool had_failed = retry_state->repeat_count > 0;

		*retry_state = (RetryState){0};
		return !had_failed ||
		       consume_result(call_engine("SELECT freshet.record_failure(0, NULL, NULL, NULL)",
		                                  NO_QUERY_PARAMS));
	}
	if (!is_engine_generation_current())
		return false;
	register_failure(retry_state, "");
	service->next_scheduler_time = get_monotonic_time() + retry_state->delay;
	return consume_result(call_engine("SELECT freshet.record_failure(0, $1, 'engine', NULL)",
	                                  QUERY_PARAMS(retry_state->failure.message)));
}

/*
 * Stores `fence`. A streaming local receiver reads it from WAL. Any other receiver gets it from
 * run_scheduler, which is therefore made due.
 */
static void
record_fence(Service *service, XLogRecPtr fence)
{
	bool needs_scheduler = service->receivers == NULL;

	for (const Receiver *receiver = service->receivers; receiver != NULL; receiver = receiver->next)
		needs_scheduler |= receiver->source_db != LOCAL_SOURCE_DB || !receiver->is_streaming;
	if (fence > service->fence && needs_scheduler)
		service->next_scheduler_time = 0;
	service->fence = fence;
}

/*
 * Records each fence that freshet.serve_fences has returned, and calls it again when it ends.
 * Returns false on failure.
 */
static bool
read_fence_results(Service *service)
{
	if (!PQconsumeInput(service->fence_connection))
		return set_libpq_failure(service->fence_connection, NULL);
	while (!PQisBusy(service->fence_connection))
	{
		PGresult *result = PQgetResult(service->fence_connection);

		if (result == NULL)
			return send_fence_call(service);
		if (check_result(service->fence_connection, result) == NULL)
			return false;
		record_fence(service, parse_lsn(PQgetvalue(result, 0, 0)));
		PQclear(result);
	}
	return true;
}

/*
 * Waits for a wakeup, a fence, a worker's result or next_scheduler_time, and processes what
 * arrived. Returns false on failure.
 */
static bool
wait_for_service_event(Service *service)
{
	struct pollfd sockets[FIRST_WORKER_SOCKET + MAX_WORKERS] = {
		[WAKEUP_SOCKET] = {service->wakeup_pipe.fds[0], POLLIN},
		[FENCE_SOCKET] = {PQsocket(service->fence_connection), POLLIN}};
	int worker_socket_count = get_worker_sockets(&service->pool, sockets + FIRST_WORKER_SOCKET);

	wait_for_sockets(sockets, FIRST_WORKER_SOCKET + worker_socket_count,
	                 service->pool.has_finished_job ? 0 : service->next_scheduler_time);
	if (sockets[WAKEUP_SOCKET].revents != 0)
	{
		drain_wakeup_pipe(&service->wakeup_pipe);
		service->next_scheduler_time = 0;
	}
	return (sockets[FENCE_SOCKET].revents == 0 || read_fence_results(service)) &&
	       read_worker_results(&service->pool, sockets + FIRST_WORKER_SOCKET, worker_socket_count);
}

int
run_service(const Arguments *arguments)
{
	static Service service;

	service.arguments = arguments;
	if (arguments->metrics_address != NULL &&
	    !start_metrics_server(arguments->metrics_address, arguments->conninfo))
		pg_fatal("%s", last_failure.message);
	start_status_notifier(arguments->conninfo);
	create_wakeup_pipe(&service.wakeup_pipe);
	pqsignal(SIGALRM, exit_on_signal);
	pqsignal(SIGTERM, request_shutdown);
	pqsignal(SIGINT, request_shutdown);

	/*
	 * Report readiness before connecting, since the server may be down or a standby indefinitely.
	 */
	sd_notify(false, "READY=1");
	for (;;)
	{
		bool ok = open_service(&service);

		while (ok)
			ok = ((!service.pool.has_finished_job &&
			       get_monotonic_time() < service.next_scheduler_time) ||
			      run_scheduler_with_retry(&service)) &&
			     wait_for_service_event(&service);
		register_failure(&service.retry_state, "");
		sd_notifyf(false, "STATUS=retrying: %s", last_failure.message);
		close_service(&service);
		pg_usleep(service.retry_state.delay);
	}
}
