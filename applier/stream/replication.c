/* Creates replication slots, reads replication messages and sends standby status updates. */
#include "postgres_fe.h"

#include "port/pg_bswap.h"

#include "applier/stream/replication.h"
#include "proto/wire.h"

#define STATUS_INTERVAL SECOND
#define REPLY_REQUEST_DELAY (5 * SECOND)
#define RECEIVE_TIMEOUT (30 * SECOND)
#define WAIT_REPORT_INTERVAL (500 * MILLISECOND)
#define SLOT_CREATION_TIMEOUT (600 * SECOND)

/*
 * Message sizes. After the type byte, XLogData has a start LSN, an end LSN and a time. A keepalive
 * has an end LSN, a time and a reply flag. A status update has three LSNs, a time and a reply flag.
 */
#define DATA_HEADER_BYTES 25
#define KEEPALIVE_BYTES 18
#define STATUS_BYTES 34

/* Returns `ok`. If it is false, sets the failure's kind to FAILURE_STREAM. */
static bool
classify_stream_result(bool ok)
{
	return ok || set_failure_kind(FAILURE_STREAM);
}

bool
connect_stream(ReplicationStream *stream, const char *conninfo)
{
	*stream = (ReplicationStream){.connection = open_connection(conninfo, PURPOSE_STREAM)};
	return stream->connection != NULL;
}

bool
create_replication_slot(ReplicationStream *stream, const char *slot, const char *plugin,
                        bool is_temporary, bool enables_failover, void (*report_wait)(void *),
                        void *context)
{
	PGconn *connection = stream->connection;
	char *command =
		psprintf("CREATE_REPLICATION_SLOT %s %s LOGICAL %s (SNAPSHOT 'nothing'%s)", slot,
	             is_temporary ? "TEMPORARY" : "", plugin,
	             enables_failover && PQserverVersion(connection) >= 170000 ? ", FAILOVER" : "");
	bool was_sent = PQsendQuery(connection, command);
	int64 deadline = get_monotonic_time() + SLOT_CREATION_TIMEOUT,
		  next_report_time = get_monotonic_time() + WAIT_REPORT_INTERVAL;
	bool is_created;

	free(command);
	while (report_wait != NULL && PQconsumeInput(connection) && PQisBusy(connection) &&
	       get_monotonic_time() < deadline)
		if (get_monotonic_time() < next_report_time)
			wait_hook(PQsocket(connection), next_report_time);
		else
		{
			report_wait(context);
			next_report_time = get_monotonic_time() + WAIT_REPORT_INTERVAL;
		}
	is_created = consume_result(
		wait_for_result(connection, was_sent, Max(deadline - get_monotonic_time(), SECOND)));
	if (!is_created && has_sqlstate(&last_failure, "55P03"))
		return set_failure(
			"could not create replication slot \"%s\": lock_timeout expired while waiting for an "
			"open write transaction. Commit or roll back that transaction",
			slot);
	return classify_stream_result(is_created);
}

bool
start_replication(ReplicationStream *stream, const char *slot, XLogRecPtr lsn, const char *options)
{
	if (!execute_command(stream->connection, "START_REPLICATION SLOT %s LOGICAL %s (%s)", slot,
	                     LSN_TEXT(lsn), options))
		return set_failure_kind(FAILURE_STREAM);
	stream->last_receive_time = get_monotonic_time();
	return true;
}

/* Passes the payload of an XLogData message to `callback`, or records a keepalive message. */
static bool
process_packet(ReplicationStream *stream, const char *packet, int length, MessageCallback callback,
               void *context)
{
	uint64 lsn;

	if (packet[0] == 'w' && length >= DATA_HEADER_BYTES)
		return callback(packet + DATA_HEADER_BYTES, length - DATA_HEADER_BYTES, context);
	if (packet[0] != 'k' || length < KEEPALIVE_BYTES)
		return set_failure("received a malformed replication message of type 0x%02x and length %d",
		                   (uint8) packet[0], length);
	memcpy(&lsn, packet + 1, sizeof(lsn));
	stream->sent_lsn = Max(stream->sent_lsn, pg_ntoh64(lsn));
	if (packet[KEEPALIVE_BYTES - 1])
		stream->next_status_time = 0;
	return true;
}

/* Sets last_failure to the reason why the server ended the stream. Returns false. */
static bool
set_end_of_stream_failure(ReplicationStream *stream)
{
	PGresult *result = check_result(stream->connection, PQgetResult(stream->connection));

	if (result != NULL)
		set_failure("server ended the replication stream");
	PQclear(result);
	return classify_stream_result(false);
}

bool
read_stream(ReplicationStream *stream, MessageCallback callback, void *context)
{
	bool is_alive = PQconsumeInput(stream->connection);
	char *packet;
	int length;

	stream->last_receive_time = get_monotonic_time();

	while ((length = PQgetCopyData(stream->connection, &packet, true)) > 0)
	{
		bool ok = process_packet(stream, packet, length, callback, context);

		PQfreemem(packet);
		if (!ok)
			return false;
	}
	if (length == -1)
		return set_end_of_stream_failure(stream);
	return classify_stream_result((is_alive && length == 0) ||
	                              set_libpq_failure(stream->connection, NULL));
}

/*
 * Reports confirmed_lsn as the write position too, so that the server keeps sending keepalive
 * messages with its own position.
 */
bool
send_status_update(ReplicationStream *stream)
{
	char status[STATUS_BYTES] = {'r'};
	uint64 lsn = pg_hton64(stream->confirmed_lsn);

	if (get_monotonic_time() < stream->next_status_time)
		return true;
	if (get_monotonic_time() > stream->last_receive_time + RECEIVE_TIMEOUT)
		return set_failure("replication stream timed out: no message received for %d s",
		                   (int) (RECEIVE_TIMEOUT / SECOND));
	stream->next_status_time = get_monotonic_time() + STATUS_INTERVAL;
	status[STATUS_BYTES - 1] =
		(char) (get_monotonic_time() > stream->last_receive_time + REPLY_REQUEST_DELAY);
	for (size_t i = 0; i < 3; i++)
		memcpy(status + 1 + i * sizeof(lsn), &lsn, sizeof(lsn));
	return classify_stream_result((PQputCopyData(stream->connection, status, sizeof(status)) > 0 &&
	                               PQflush(stream->connection) == 0) ||
	                              set_libpq_failure(stream->connection, NULL));
}

void
confirm_stream_lsn(ReplicationStream *stream, XLogRecPtr lsn)
{
	if (lsn > stream->confirmed_lsn)
		stream->next_status_time = 0;
	stream->confirmed_lsn = Max(stream->confirmed_lsn, lsn);
}
