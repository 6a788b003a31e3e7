/*
 * A receiver's life cycle: it reads its stream configuration, streams, and restarts after any
 * failure.
 */
#include "postgres_fe.h"

#include "applier/receiver/batching.h"
#include "applier/receiver/receiver.h"
#include "applier/receiver/slot.h"
#include "applier/remote/remote_source.h"

/* After this many identical decoding errors, the WAL is skipped by reloading from a new slot. */
#define MAX_DECODE_ATTEMPTS 3
#define MAX_ORPHAN_DROP_RETRIES 10

/* The columns of freshet.get_stream_config and freshet.get_source_database. */
enum
{
	CONFIG_HASH,
	CONFIG_COLUMN_FILTER,
	CONFIG_BATCH_CHANGES,
	CONFIG_BATCH_RELATIONS,
	CONFIG_SLOT_NAME,
	CONFIG_SERVER_NAME,
	CONFIG_SYSTEM,
	CONFIG_CONNINFO,
	CONFIG_STORED_LSN
};

static _Thread_local Receiver *current_receiver;

/* The WaitHook of a receiver thread. */
static void
wait_for_socket_in_receiver(int socket, int64 deadline)
{
	wait_for_receiver_event(current_receiver, socket, deadline);
}

/* Frees *field and sets it to a copy of `column` in the first row, or to NULL for SQL NULL. */
static void
copy_value(char **field, const PGresult *result, int column)
{
	free(*field);
	*field = PQgetisnull(result, 0, column) ? NULL : pg_strdup(PQgetvalue(result, 0, column));
}

/* Reads the stream configuration from the engine into `receiver`. Returns false on failure. */
static bool
read_stream_config(Receiver *receiver)
{
	PGresult *config;

	lock_engine_connection();
	config =
		call_engine("SELECT * FROM freshet.get_stream_config($1), freshet.get_source_database($1)",
	                QUERY_PARAMS(receiver->source_db_text));
	if (config != NULL)
		receiver->target_config_hash = receiver->config_hash =
			strtou64(PQgetvalue(config, 0, CONFIG_HASH), NULL, 10);
	unlock_engine_connection();
	if (config == NULL)
		return false;

	receiver->buffer.max_change_count =
		strtol(PQgetvalue(config, 0, CONFIG_BATCH_CHANGES), NULL, 10);
	copy_value(&receiver->column_filter, config, CONFIG_COLUMN_FILTER);
	copy_value(&receiver->slot_name, config, CONFIG_SLOT_NAME);
	copy_value(&receiver->last_system, config, CONFIG_SYSTEM);
	if (receiver->last_conninfo == NULL || PQgetisnull(config, 0, CONFIG_CONNINFO))
		copy_value(&receiver->last_conninfo, config, CONFIG_CONNINFO);
	receiver->stored_lsn = parse_lsn(PQgetvalue(config, 0, CONFIG_STORED_LSN));
	receiver->buffer.max_relation_count =
		(int) strtol(PQgetvalue(config, 0, CONFIG_BATCH_RELATIONS), NULL, 10);
	free(receiver->log_prefix);
	receiver->log_prefix =
		receiver->source_db == LOCAL_SOURCE_DB
			? pg_strdup("")
			: psprintf("server \"%s\": ", PQgetvalue(config, 0, CONFIG_SERVER_NAME));
	return consume_result(config);
}

/*
 * Drops the local slot, then waits until the receiver is outdated, or for 10 ms if the slot was
 * still in use. Returns false if the engine call fails.
 */
static bool
drop_local_source(Receiver *receiver)
{
	char *is_dropped = consume_value(
		call_engine("SELECT freshet.drop_slot(), freshet.record_failure(0, NULL, NULL, NULL)",
	                NO_QUERY_PARAMS));
	int64 retry_time = is_dropped != NULL && *is_dropped == 't'
	                       ? NO_TIMEOUT
	                       : get_monotonic_time() + 10 * MILLISECOND;
	bool ok = is_dropped != NULL;

	free(is_dropped);
	while (ok && !is_receiver_outdated(receiver) && get_monotonic_time() < retry_time)
		wait_for_receiver_event(receiver, -1, retry_time);
	return ok;
}

/*
 * Drops the remote slot and publication, removes the source database from the engine, and sets
 * has_ended. Returns false on failure.
 */
static bool
drop_remote_source(Receiver *receiver)
{
	if (receiver->last_conninfo != NULL &&
	    !drop_remote_slot(receiver->last_conninfo, receiver->slot_name))
		return false;
	lock_engine_connection();
	receiver->has_ended = consume_result(call_engine("SELECT freshet.remove_source_database($1)",
	                                                 QUERY_PARAMS(receiver->source_db_text)));
	unlock_engine_connection();
	return receiver->has_ended;
}

/*
 * Reads the configuration, then streams until the receiver is outdated, or drops the slot if it is
 * no longer needed. Returns false on failure.
 */
static bool
apply_stream_config(Receiver *receiver)
{
	if (!read_stream_config(receiver))
		return false;
	if (receiver->column_filter == NULL)
		return receiver->source_db == LOCAL_SOURCE_DB ? drop_local_source(receiver)
		                                              : drop_remote_source(receiver);
	if (receiver->source_db != LOCAL_SOURCE_DB && !open_remote_source(receiver))
		return false;
	if (!is_receiver_outdated(receiver) &&
	    !(check_source_config(receiver) && open_source_stream(receiver)))
		return false;
	return is_receiver_outdated(receiver) || apply_stream(receiver);
}

/* Closes the stream and discards the messages that have not been applied. */
static void
stop_stream(Receiver *receiver)
{
	receiver->is_streaming = receiver->has_stream_failure = false;
	close_connection(&receiver->stream.connection);
	free_translator(receiver->translator);
	receiver->translator = NULL;
	free_receive_buffer(&receiver->buffer);
}

/*
 * Returns the `kind` argument of freshet.record_failure for `error`. A lost connection, a server
 * shutdown or a slot still in use is a connection error, not a decoder error.
 */
static const char *
get_failure_kind_name(const Failure *error)
{
	static const char *const kinds[] = {[FAILURE_CONNECTION] = "connection",
	                                    [FAILURE_ENGINE] = "engine",
	                                    [FAILURE_STREAM] = "decoder",
	                                    [FAILURE_CONFIG] = "config"};

	if (error->kind == FAILURE_STREAM &&
	    (error->sqlstate[0] == '\0' || has_sqlstate(error, "57 " SQLSTATE_OBJECT_IN_USE)))
		return kinds[FAILURE_CONNECTION];
	return kinds[error->kind];
}

/*
 * Returns true if the stream has repeatedly failed with an error that retrying cannot fix: invalid
 * data, an exceeded limit, a missing WAL file or an internal error.
 */
static bool
is_slot_undecodable(const Receiver *receiver)
{
	const Failure *error = &receiver->retry_state.failure;

	/* If a remote server rejects the plugin, a new slot can fall back to pgoutput. */
	return receiver->retry_state.repeat_count >= MAX_DECODE_ATTEMPTS &&
	       error->kind == FAILURE_STREAM &&
	       (has_sqlstate(error, "22 54 58P01 XX") ||
	        (receiver->source_db != LOCAL_SOURCE_DB && has_sqlstate(error, "42 0A")));
}

/*
 * Logs last_failure, records it for the status views, and drops an undecodable slot. `fence` is the
 * value of requested_fence when the failed attempt began.
 */
static void
handle_failure(Receiver *receiver, XLogRecPtr fence)
{
	const Failure *error = &receiver->retry_state.failure;

	receiver->has_reported_recovery = false;
	if (register_failure(&receiver->retry_state, receiver->log_prefix))
		consume_result(call_engine(
			"SELECT freshet.invalidate_failed_relation($2), freshet.record_failure($1, $2, $3, $4)",
			QUERY_PARAMS(receiver->source_db_text, error->message, get_failure_kind_name(error),
		                 LSN_TEXT(fence))));
	if (is_slot_undecodable(receiver) && drop_receiver_slot(receiver))
		log_message(PG_LOG_WARNING,
		            "%sdropping the replication slot \"%s\" after repeated decoding errors; "
		            "all its sources will be reloaded",
		            receiver->log_prefix, receiver->slot_name);
	wake_thread(receiver->main_wakeup_pipe);
}

/*
 * Waits for retry_state.delay, or until the receiver is outdated. A remote receiver also stops
 * waiting when a fence newer than `fence` is requested, since a backend is waiting for it.
 */
static void
wait_for_retry_delay(Receiver *receiver, XLogRecPtr fence)
{
	int64 deadline = get_monotonic_time() + receiver->retry_state.delay;

	while (get_monotonic_time() < deadline && !is_receiver_outdated(receiver) &&
	       (receiver->requested_fence == fence || receiver->source_db == LOCAL_SOURCE_DB))
		wait_for_receiver_event(receiver, -1, deadline);
}

/*
 * Drops the remote slot after the extension was dropped, since nothing else has a record of it.
 * Logs a warning if all retries fail.
 */
static void
drop_orphaned_slot(Receiver *receiver)
{
	for (int retry_count = 0; receiver->last_conninfo != NULL &&
	                          !drop_remote_slot(receiver->last_conninfo, receiver->slot_name);
	     retry_count++)
	{
		if (retry_count == MAX_ORPHAN_DROP_RETRIES)
		{
			log_message(PG_LOG_WARNING,
			            "%scould not drop replication slot \"%s\": %s. Drop it on that server",
			            receiver->log_prefix, receiver->slot_name, last_failure.message);
			return;
		}
		pg_usleep(200 * MILLISECOND);
	}
}

/* The thread's main function. `context` is its Receiver. */
static void *
run_receiver(void *context)
{
	Receiver *receiver = current_receiver = context;

	wait_hook = wait_for_socket_in_receiver;
	while (!receiver->has_ended && !receiver->is_orphan)
	{
		XLogRecPtr fence = receiver->requested_fence;
		bool ok;

		if (!bind_engine_generation())
		{
			wait_for_receiver_event(receiver, -1, get_monotonic_time() + SECOND);
			continue;
		}
		ok = apply_stream_config(receiver) || !is_engine_generation_current();
		stop_stream(receiver);
		if (!ok)
			handle_failure(receiver, fence);
		close_remote_source(receiver);
		if (!ok)
			wait_for_retry_delay(receiver, fence);
	}
	if (!receiver->has_ended)
		drop_orphaned_slot(receiver);
	receiver->has_ended = true;
	wake_thread(receiver->main_wakeup_pipe);
	return NULL;
}

Receiver *
start_receiver(Oid source_db, const char *target_conninfo, const WakeupPipe *main_wakeup_pipe)
{
	Receiver *receiver = palloc0(sizeof(Receiver));

	receiver->source_db = source_db;
	format_short_text(receiver->source_db_text, "%u", source_db);
	receiver->target_conninfo = target_conninfo;
	receiver->main_wakeup_pipe = main_wakeup_pipe;
	receiver->log_prefix = pg_strdup("");
	create_wakeup_pipe(&receiver->wakeup_pipe);
	if ((errno = pthread_create(&receiver->thread, NULL, run_receiver, receiver)) != 0)
		pg_fatal("could not start receiver thread: %m");
	return receiver;
}

void
free_receiver(Receiver *receiver)
{
	pthread_join(receiver->thread, NULL);
	close_wakeup_pipe(&receiver->wakeup_pipe);
	free(receiver->column_filter);
	free(receiver->slot_name);
	free(receiver->log_prefix);
	free(receiver->last_system);
	free(receiver->last_conninfo);
	free(receiver);
}
