/* Decides when to pass buffered messages to the engine, and runs heartbeats between batches. */
#include "postgres_fe.h"

#include <unistd.h>

#include "applier/receiver/batching.h"
#include "applier/remote/lsn_map.h"
#include "applier/remote/publication.h"
#include "applier/remote/remote_catalog.h"
#include "applier/remote/remote_source.h"
#include "applier/remote/remote_tasks.h"

/*
 * The delay after a batch, as a multiple of its duration. Under load, it amortizes each batch's
 * fixed cost over more rows.
 */
#define BATCH_DELAY_FACTOR 4
#define BUSY_BATCH_DELAY_FACTOR 12
#define MAX_BATCH_DELAY (50 * MILLISECOND)

/* With this many transactions a batch is busy: sleep rather than wake up for each further one. */
#define BUSY_TRANSACTION_COUNT 8
#define BUSY_SLEEP_TIME (2 * MILLISECOND)

#define HEARTBEAT_INTERVAL SECOND
#define SHUTDOWN_POLL_INTERVAL (2 * MILLISECOND)

/* Storing the stream position writes WAL, so an empty batch must advance it by this much. */
#define IDLE_ADVANCE_BYTES 65536

typedef struct BatchState
{
	Receiver *receiver;
	int64 next_heartbeat_time;
	int64 next_batch_time;        /* end of the batch delay */
	bool needs_idle_advance;      /* apply a batch even if it is empty */
	XLogRecPtr last_commit_bound; /* from the last heartbeat */

	/*
	 * A transaction that is too large for one call is applied in fragments, within one engine
	 * transaction. A remote one is first spooled to a file, so that a slow or unreachable server
	 * cannot keep the engine connection locked.
	 */
	bool holds_engine_lock;
	FILE *spool;
} BatchState;

static bool
is_busy_batch(const StringInfoData *xids)
{
	return xids->len >= BUSY_TRANSACTION_COUNT * (int) sizeof(TransactionId);
}

/* Returns the microseconds since entry.time, or -1 for a zeroed entry. */
static int64
get_lsn_mapping_age(LsnMapping entry)
{
	return entry.time != 0 ? get_monotonic_time() - entry.time : -1;
}

/*
 * Calls freshet.apply_batch, and wakes the main thread if the scheduler must run. end_lsn is
 * InvalidXLogRecPtr unless `messages` ends the batch. Returns false on failure.
 */
static bool
apply_messages(Receiver *receiver, const StringInfoData *messages, XLogRecPtr end_lsn,
               LsnMapping entry)
{
	char *needs_scheduler = consume_value(call_engine_binary(
		apply_statement,
		QUERY_PARAMS(receiver->source_db_text, messages->data, LSN_TEXT(end_lsn),
	                 LSN_TEXT(entry.fence), NUMBER_TEXT(get_lsn_mapping_age(entry))),
		(int[]){-1, messages->len, -1, -1, -1}));
	bool is_applied = needs_scheduler != NULL;

	if (is_applied && *needs_scheduler == 't')
		wake_thread(receiver->main_wakeup_pipe);
	free(needs_scheduler);
	return is_applied;
}

/*
 * Locks the engine connection for the rest of the batch, if it is not locked yet. Returns false,
 * with the lock held, if the receiver is outdated on acquiring it.
 */
static bool
lock_engine_for_batch(BatchState *state)
{
	if (state->holds_engine_lock)
		return true;
	lock_engine_connection();
	state->holds_engine_lock = true;
	return !is_receiver_outdated(state->receiver);
}

/* Releases the engine connection lock and the spool file, if `state` has them. */
static void
release_batch_resources(BatchState *state)
{
	if (state->holds_engine_lock)
		unlock_engine_connection();
	if (state->spool != NULL)
		fclose(state->spool);
	state->holds_engine_lock = false;
	state->spool = NULL;
}

/* Appends `fragment`, preceded by its length, to state->spool. Returns false on failure. */
static bool
write_spool(BatchState *state, const StringInfoData *fragment)
{
	if (state->spool == NULL)
		state->spool = tmpfile();
	return (state->spool != NULL &&
	        fwrite(&fragment->len, sizeof(fragment->len), 1, state->spool) == 1 &&
	        fwrite(fragment->data, fragment->len, 1, state->spool) == 1 &&
	        fflush(state->spool) == 0) ||
	       set_failure("could not write a large transaction to a temporary file: %m");
}

/* Begins an engine transaction and applies the spooled fragments. Returns false on failure. */
static bool
apply_spool(BatchState *state)
{
	StringInfoData fragment = {0};
	bool ok = consume_result(call_engine("BEGIN", NO_QUERY_PARAMS));

	ok = ok && fseek(state->spool, 0, SEEK_SET) == 0;
	while (ok && fread(&fragment.len, sizeof(fragment.len), 1, state->spool) == 1)
	{
		fragment.data = pg_realloc(fragment.data, fragment.len);
		ok = fread(fragment.data, fragment.len, 1, state->spool) == 1 &&
		     apply_messages(state->receiver, &fragment, InvalidXLogRecPtr, (LsnMapping){0});
	}
	free(fragment.data);
	return ferror(state->spool)
	           ? set_failure("could not read a large transaction from a temporary file: %m")
	           : ok;
}

/*
 * Spools a fragment of a remote transaction, or applies one of a local transaction and keeps the
 * lock. Returns false on failure.
 */
static bool
continue_batch(BatchState *state, const MessageBatch *fragment)
{
	bool is_first = !state->holds_engine_lock;

	if (state->receiver->remote != NULL)
		return write_spool(state, &fragment->messages);
	return !lock_engine_for_batch(state) ||
	       ((!is_first || consume_result(call_engine("BEGIN", NO_QUERY_PARAMS))) &&
	        apply_messages(state->receiver, &fragment->messages, InvalidXLogRecPtr,
	                       (LsnMapping){0}));
}

/* Resets retry_state and clears the error stored in the engine, once after each failure. */
static bool
report_recovery(Receiver *receiver)
{
	if (receiver->has_reported_recovery)
		return true;
	receiver->has_reported_recovery = true;
	receiver->retry_state = (RetryState){0};
	return consume_result(call_engine("SELECT freshet.record_failure($1, NULL, NULL, NULL)",
	                                  QUERY_PARAMS(receiver->source_db_text)));
}

/*
 * Applies any spooled fragments and `batch`, commits, and sets next_batch_time. An outdated
 * receiver applies nothing. Returns false on failure.
 */
static bool
end_batch(BatchState *state, const MessageBatch *batch)
{
	Receiver *receiver = state->receiver;
	RemoteState *remote = receiver->remote;
	bool has_fragments = state->holds_engine_lock || state->spool != NULL;
	int delay_factor = is_busy_batch(&batch->xids) ? BUSY_BATCH_DELAY_FACTOR : BATCH_DELAY_FACTOR;
	int64 start_time;

	if (remote != NULL && !poll_remote_catalog(receiver, &batch->xids))
		return false;
	if (!lock_engine_for_batch(state))
		return true;
	start_time = get_monotonic_time();
	if ((state->spool != NULL && !apply_spool(state)) ||
	    !apply_messages(receiver, &batch->messages, batch->end_lsn,
	                    remote != NULL ? advance_lsn_map(remote, batch->end_lsn)
	                                   : (LsnMapping){0}) ||
	    (has_fragments && !consume_result(call_engine("COMMIT", NO_QUERY_PARAMS))) ||
	    !report_recovery(receiver))
		return false;
	release_batch_resources(state);

	receiver->applied_lsn = batch->end_lsn;
	state->needs_idle_advance = false;
	state->next_batch_time =
		get_monotonic_time() +
		Min(delay_factor * (get_monotonic_time() - start_time), MAX_BATCH_DELAY) +
		(remote != NULL ? BATCH_DELAY_FACTOR * Min(remote->poll_duration, MAX_BATCH_DELAY) : 0);
	return true;
}

/* Extracts complete transactions, or else a fragment, from the buffer and processes them. */
static bool
dispatch_batch(BatchState *state, bool is_complete)
{
	MessageBatch batch;
	bool ok = extract_batch(&state->receiver->buffer, &batch, is_complete) &&
	          (is_complete ? end_batch : continue_batch)(state, &batch);

	free_batch(&batch);
	return ok;
}

/*
 * Checks the server's configuration, reports the stream's progress to the engine, and confirms the
 * LSN that the engine has made durable. Returns false on failure.
 */
static bool
run_heartbeat(BatchState *state)
{
	Receiver *receiver = state->receiver;
	ReceiveBuffer *buffer = &receiver->buffer;
	XLogRecPtr end_of_wal = InvalidXLogRecPtr, received_lsn;
	PGresult *result = NULL;

	state->next_heartbeat_time = get_monotonic_time() + HEARTBEAT_INTERVAL;
	if (receiver->remote != NULL && !run_remote_heartbeat(receiver, &end_of_wal))
		return false;

	/* Lock once for both calls, since each acquisition may wait for a chunk of a load. */
	lock_engine_connection();
	received_lsn = buffer->messages.len == 0 ? buffer->end_lsn : receiver->applied_lsn;
	if (check_source_config(receiver))
		result = call_engine(
			"SELECT * FROM freshet.record_heartbeat($1, $2, $3, $4)",
			QUERY_PARAMS(receiver->source_db_text, LSN_TEXT(received_lsn),
		                 NUMBER_TEXT(receiver->remote != NULL ? get_lsn_mapping_age(advance_lsn_map(
																	receiver->remote, received_lsn))
		                                                      : -1),
		                 LSN_TEXT(end_of_wal)));
	unlock_engine_connection();
	if (result == NULL)
		return false;
	confirm_stream_lsn(&receiver->stream, parse_lsn(PQgetvalue(result, 0, 0)));
	state->last_commit_bound = parse_lsn(PQgetvalue(result, 0, 2));
	buffer->max_change_count = strtol(PQgetvalue(result, 0, 1), NULL, 10);
	state->needs_idle_advance = buffer->end_lsn >= receiver->applied_lsn + IDLE_ADVANCE_BYTES;
	return consume_result(result);
}

/*
 * Exits the process once the slot has no commit left to decode, which pg_upgrade requires.
 * Otherwise schedules another check. Returns false on failure.
 */
static bool
exit_if_slot_confirmed(BatchState *state)
{
	Receiver *receiver = state->receiver;
	char *is_confirmed;

	if (!run_heartbeat(state) || !send_status_update(&receiver->stream))
		return false;
	is_confirmed = consume_value(call_engine(
		"SELECT confirmed_flush_lsn >= $2 FROM pg_replication_slots WHERE slot_name = $1",
		QUERY_PARAMS(receiver->slot_name, LSN_TEXT(state->last_commit_bound))));
	if (is_confirmed == NULL || *is_confirmed != 'f')
		_exit(EXIT_SUCCESS);
	free(is_confirmed);
	state->next_heartbeat_time = get_monotonic_time() + SHUTDOWN_POLL_INTERVAL;
	return true;
}

/*
 * Runs whichever are due of shutdown, the heartbeat, a remote fence, publication maintenance and a
 * remote task. Returns false on failure.
 */
static bool
run_periodic_tasks(BatchState *state)
{
	Receiver *receiver = state->receiver;

	if (!state->holds_engine_lock && receiver->must_exit)
		return exit_if_slot_confirmed(state);
	if (!state->holds_engine_lock && get_monotonic_time() >= state->next_heartbeat_time &&
	    !run_heartbeat(state))
		return false;
	return receiver->remote == NULL || is_receiver_outdated(receiver) ||
	       (emit_remote_fence(receiver) &&
	        (get_monotonic_time() < receiver->remote->next_publication_check_time ||
	         maintain_publication(receiver, receiver->translator != NULL)) &&
	        run_remote_task(receiver));
}

/*
 * Dispatches a batch or a fragment if one is due, and otherwise waits for the next event. Returns
 * false on failure.
 */
static bool
apply_batch_or_wait(BatchState *state)
{
	Receiver *receiver = state->receiver;
	const ReceiveBuffer *buffer = &receiver->buffer;
	const RemoteState *remote = receiver->remote;
	bool is_full = buffer->messages.len >= TARGET_CALL_BYTES;
	bool is_mid_batch = state->holds_engine_lock || state->spool != NULL;
	int64 deadline =
		state->holds_engine_lock ? get_monotonic_time() + SECOND : state->next_heartbeat_time;

	if (buffer->complete_bytes > 0
	        ? is_full || has_full_batch(buffer) || buffer->has_fence || is_mid_batch ||
	              get_monotonic_time() >= state->next_batch_time
	        : state->needs_idle_advance && !is_mid_batch)
		return dispatch_batch(state, true);
	if (is_full)
		return dispatch_batch(state, false);

	if (buffer->complete_bytes > 0)
		deadline = Min(deadline, state->next_batch_time);
	if (remote != NULL && (remote->task.assignment != NULL || receiver->has_remote_task))
		deadline =
			Min(deadline, remote->task.assignment != NULL ? remote->task.next_fetch_time : 0);
	if (remote != NULL && receiver->requested_fence > remote->last_fence)
		deadline = 0;
	if (is_busy_batch(&buffer->xids) && !buffer->is_mid_transaction &&
	    get_monotonic_time() + BUSY_SLEEP_TIME < deadline)
		pg_usleep(BUSY_SLEEP_TIME);
	if (!is_receiver_outdated(receiver) && !receiver->has_stream_failure)
		wait_for_receiver_event(receiver, -1, deadline);
	return true;
}

/*
 * target_config_hash changes only under the engine connection lock, so it never interrupts a batch
 * that has begun.
 */
bool
apply_stream(Receiver *receiver)
{
	BatchState state = {.receiver = receiver};
	bool ok = true;

	receiver->is_streaming = true;
	while (ok && !receiver->has_stream_failure && !is_receiver_outdated(receiver))
		ok = run_periodic_tasks(&state) && apply_batch_or_wait(&state);
	release_batch_resources(&state);
	if (ok && receiver->has_stream_failure)
		last_failure = receiver->stream_failure;
	return ok && !receiver->has_stream_failure;
}
