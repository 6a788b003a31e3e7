/*
 * Advances the stored stream_lsn of the local source database while the stream is idle. The slot is
 * confirmed only up to stream_lsn, and a transaction that stores an LSN commits after that LSN.
 * pg_upgrade rejects a slot that has a commit left to decode. So stream_lsn is overwritten in
 * place, which writes no commit record.
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "access/table.h"
#include "access/xlog.h"
#include "storage/bufmgr.h"
#include "storage/bufpage.h"
#include "storage/itemptr.h"
#include "utils/snapmgr.h"

#include "sql/sources/source_database.h"
#include "sql/util/catalog.h"
#include "sql/util/wal.h"

/*
 * In a row of freshet.source_db, stream_lsn follows an oid and its padding. Neither is ever NULL.
 */
#define STREAM_LSN_OFFSET DOUBLEALIGN(sizeof(Oid))

/* Overwrites stream_lsn in the local database's row with a generic WAL record, and flushes it. */
static void
overwrite_local_stream_lsn(XLogRecPtr stream_lsn)
{
	const Row *row =
		linitial(query_catalog("SELECT ctid FROM freshet.source_db_storage WHERE id = 0"));
	ItemPointer tid = (ItemPointer) DatumGetPointer(row->values[0]);
	Relation storage = table_open(get_catalog_storage("source_db"), RowExclusiveLock);
	Buffer buffer = ReadBuffer(storage, ItemPointerGetBlockNumber(tid));
	GenericXLogState *xlog_state;
	HeapTupleHeader tuple;
	XLogRecPtr record_end;
	Page page;

	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	xlog_state = GenericXLogStart(storage);
	page = GenericXLogRegisterBuffer(xlog_state, buffer, 0);
	tuple =
		(HeapTupleHeader) PageGetItem(page, PageGetItemId(page, ItemPointerGetOffsetNumber(tid)));
	memcpy((char *) tuple + tuple->t_hoff + STREAM_LSN_OFFSET, &stream_lsn, sizeof(stream_lsn));
	record_end = GenericXLogFinish(xlog_state);
	UnlockReleaseBuffer(buffer);
	table_close(storage, NoLock);
	XLogFlush(record_end);
}

/*
 * The generic WAL record completes no transaction, so it does not cause another advance, and an
 * idle server stays idle.
 */
XLogRecPtr
advance_idle_position(SourceDatabase *source_db, XLogRecPtr received_lsn)
{
	static uint64 completion_count;
	static XLogRecPtr last_commit_bound;
	uint64 current_count = GetLatestSnapshot()->snapXactCompletionCount;

	if (current_count != completion_count)
	{
		completion_count = current_count;
		last_commit_bound = get_last_record_end();
		XLogFlush(last_commit_bound);
	}
	if (source_db->stream_lsn < Min(received_lsn, last_commit_bound))
	{
		overwrite_local_stream_lsn(received_lsn);
		source_db->stream_lsn = received_lsn;
	}
	return last_commit_bound;
}
