/*
 * Decodes consecutive heap and index WAL records without returning to the walsender's loop. That
 * loop polls the socket before each record, and the system call costs more than decoding the
 * record.
 *
 * Read-ahead starts in filter_by_origin_cb for a heap record, because the server does nothing more
 * with a record that the callback filters out. decode_next_wal_records decodes that record and
 * those that follow, and the callback then returns true. It stops before any other decodable
 * record, so commits, and therefore all output, go through the walsender's loop.
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "replication/decode.h"

#include "decoder/decoder.h"

/* Limits one read-ahead, so that the walsender still processes replies and timeouts. */
#define MAX_READ_AHEAD_RECORDS 1000

static bool
is_heap_record(XLogReaderState *reader)
{
	return XLogRecGetRmid(reader) == RM_HEAP_ID || XLogRecGetRmid(reader) == RM_HEAP2_ID;
}

/*
 * Reads the next record, and returns true if it is a heap record or needs no decoding. Otherwise,
 * or if it is invalid, rewinds `reader` so that the walsender reads it again.
 */
static bool
read_next_record(XLogReaderState *reader)
{
	XLogRecPtr start_lsn = reader->EndRecPtr;
	char *error;

	if (XLogReadRecord(reader, &error) != NULL &&
	    (is_heap_record(reader) || GetRmgr(XLogRecGetRmid(reader)).rm_decode == NULL))
		return true;
	XLogBeginRead(reader, start_lsn);
	return false;
}

bool
decode_next_wal_records(Decoder *decoder)
{
	XLogReaderState *reader = decoder->context->reader;
	XLogRecPtr end_lsn;
	int record_count = 0;

	if (!decoder->can_read_ahead || !is_heap_record(reader))
		return false;
	end_lsn = get_wal_end_lsn();
	decoder->can_read_ahead = false;
	do
		LogicalDecodingProcessRecord(decoder->context, reader);
	while (++record_count < MAX_READ_AHEAD_RECORDS && reader->EndRecPtr < end_lsn &&
	       read_next_record(reader));
	decoder->can_read_ahead = true;
	return true;
}
