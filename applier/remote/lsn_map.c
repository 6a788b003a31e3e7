/* Maintains remote->lsn_map, and emits fences on the remote server. */
#include "postgres_fe.h"

#include "applier/remote/lsn_map.h"
#include "proto/wire.h"

void
append_lsn_mapping(RemoteState *remote, LsnMapping entry)
{
	entry.fence = remote->last_fence;
	remote->lsn_map_length = Min(remote->lsn_map_length, LSN_MAP_CAPACITY - 1);
	remote->lsn_map[remote->lsn_map_length++] = entry;
}

LsnMapping
advance_lsn_map(RemoteState *remote, XLogRecPtr stream_lsn)
{
	int reached_count = 0;

	while (reached_count < remote->lsn_map_length &&
	       remote->lsn_map[reached_count].lsn <= stream_lsn)
		reached_count++;
	if (reached_count == 0)
		return (LsnMapping){0};
	remote->lsn_map_length -= reached_count - 1;
	memmove(remote->lsn_map, remote->lsn_map + reached_count - 1,
	        remote->lsn_map_length * sizeof(LsnMapping));
	return remote->lsn_map[0];
}

/* Every remote transaction that committed before the local fence precedes this message in WAL. */
bool
emit_remote_fence(Receiver *receiver)
{
	XLogRecPtr requested_fence = receiver->requested_fence;
	PGconn *connection = get_streaming_mapping(receiver)->connection;
	int64 time = get_monotonic_time();
	char *lsn_text;

	if (requested_fence <= receiver->remote->last_fence)
		return true;
	lsn_text = consume_value(wait_for_result(
		connection,
		PQsendQuery(connection, "SELECT pg_logical_emit_message(true, '" FENCE_PREFIX "', '')"),
		POLL_TIMEOUT));
	if (lsn_text == NULL)
		return false;
	receiver->remote->last_fence = requested_fence;
	append_lsn_mapping(receiver->remote, (LsnMapping){parse_lsn(lsn_text) + 1, .time = time});
	free(lsn_text);
	return true;
}
