/* Services a receiver's stream while it waits, and detects when it must restart. */
#include "postgres_fe.h"

#include "applier/stream/receiver_state.h"

bool
receive_messages(Receiver *receiver)
{
	if (!(receiver->translator != NULL
	          ? read_stream(&receiver->stream, translate_message, receiver->translator)
	          : read_stream(&receiver->stream, buffer_message, &receiver->buffer)))
		return false;
	advance_receive_buffer(&receiver->buffer, receiver->stream.sent_lsn);
	return true;
}

/* If `ok` is false, saves last_failure in receiver->stream_failure and closes the stream. */
static void
defer_stream_failure(Receiver *receiver, bool ok)
{
	if (ok)
		return;
	receiver->has_stream_failure = true;
	receiver->stream_failure = last_failure;
	close_connection(&receiver->stream.connection);
}

void
wait_for_receiver_event(Receiver *receiver, int socket, int64 deadline)
{
	ReplicationStream *stream = &receiver->stream;
	struct pollfd sockets[] = {
		{receiver->wakeup_pipe.fds[0], POLLIN}, {-1, POLLIN}, {socket, POLLIN}};

	if (stream->connection != NULL && stream->last_receive_time != 0)
	{
		if (receiver->buffer.messages.len < 2 * TARGET_CALL_BYTES)
			sockets[1].fd = PQsocket(stream->connection);
		else
			stream->last_receive_time = get_monotonic_time();
		deadline = Min(deadline, stream->next_status_time);
	}
	wait_for_sockets(sockets, lengthof(sockets), deadline);
	if (sockets[0].revents != 0)
		drain_wakeup_pipe(&receiver->wakeup_pipe);
	if (sockets[1].revents != 0)
		defer_stream_failure(receiver, receive_messages(receiver));
	if (stream->connection != NULL && stream->last_receive_time != 0)
		defer_stream_failure(receiver, send_status_update(stream));
}

bool
is_receiver_outdated(const Receiver *receiver)
{
	return receiver->target_config_hash != receiver->config_hash || receiver->is_orphan ||
	       !is_engine_generation_current();
}

bool
check_source_config(Receiver *receiver)
{
	char *config_error = consume_value(
		call_engine("SELECT freshet.get_config_error($1)", QUERY_PARAMS(receiver->source_db_text)));
	bool ok = config_error != NULL && (*config_error == '\0' || set_failure("%s", config_error) ||
	                                   set_failure_kind(FAILURE_CONFIG));

	free(config_error);
	return ok;
}
