#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "sql/sources/snapshot/running_xids.h"

static bool
contains_xid(const TransactionId *sorted_xids, int count, TransactionId xid)
{
	return bsearch(&xid, sorted_xids, count, sizeof(TransactionId), xidLogicalComparator) != NULL;
}

static bool
is_xid_running(const RunningXids *running, TransactionId xid)
{
	return TransactionIdFollowsOrEquals(xid, running->xmax) ||
	       contains_xid(running->xids, running->count, xid);
}

/* Returns an empty set with room for `capacity` xids. */
static RunningXids *
allocate_running_xids(TransactionId xmax, int capacity)
{
	RunningXids *running = palloc(get_running_xids_size(capacity));

	running->xmax = xmax;
	running->count = 0;
	return running;
}

void
copy_snapshot_xids(RunningXids *running, Snapshot snapshot)
{
	TransactionId own_xid = GetTopTransactionIdIfAny();

	running->xmax = snapshot->xmax;
	running->count = (int) snapshot->xcnt;
	memcpy(running->xids, snapshot->xip, snapshot->xcnt * sizeof(TransactionId));
	if (TransactionIdIsValid(own_xid) && TransactionIdPrecedes(own_xid, running->xmax))
		running->xids[running->count++] = own_xid;
	qsort(running->xids, running->count, sizeof(TransactionId), xidLogicalComparator);
}

RunningXids *
intersect_running_xids(const RunningXids *a, const RunningXids *b)
{
	const RunningXids *later = TransactionIdFollows(a->xmax, b->xmax) ? a : b;
	RunningXids *result = allocate_running_xids(later->xmax, later->count);

	for (int i = 0; i < later->count; i++)
		if (is_xid_running(later == a ? b : a, later->xids[i]))
			result->xids[result->count++] = later->xids[i];
	return result;
}

RunningXids *
remove_finished_xids(const RunningXids *running, TransactionId *finished, int finished_count,
                     int max_count)
{
	TransactionId xmax = running->xmax;
	RunningXids *result;

	qsort(finished, finished_count, sizeof(TransactionId), xidLogicalComparator);
	if (finished_count > 0 && TransactionIdFollowsOrEquals(finished[finished_count - 1], xmax))
	{
		xmax = finished[finished_count - 1];
		TransactionIdAdvance(xmax);
	}
	result = allocate_running_xids(
		xmax, (int) Min((int64) running->count + (xmax - running->xmax), max_count));
	for (int i = 0; i < running->count; i++)
		if (!contains_xid(finished, finished_count, running->xids[i]))
		{
			if (result->count == max_count)
				return NULL;
			result->xids[result->count++] = running->xids[i];
		}
	for (TransactionId xid = running->xmax; xid != xmax;)
	{
		if (!contains_xid(finished, finished_count, xid))
		{
			if (result->count == max_count)
				return NULL;
			result->xids[result->count++] = xid;
		}
		TransactionIdAdvance(xid);
	}
	return result;
}

/*
 * A commit can be decoded before pg_xact records it. A scan that took its xid as finished would set
 * the hint bits of an aborted transaction on its rows, and they would vanish for everyone. So a
 * constructed snapshot may only hide transactions that a new real one sees, never add any.
 */
static void
check_no_running_xid_is_finished(const RunningXids *running)
{
	Snapshot latest = GetLatestSnapshot();
	TransactionId wrong_xid =
		TransactionIdFollows(running->xmax, latest->xmax) ? latest->xmax : InvalidTransactionId;

	for (uint32 i = 0; i < latest->xcnt; i++)
		if (!is_xid_running(running, latest->xip[i]))
			wrong_xid = latest->xip[i];
	if (TransactionIdIsValid(wrong_xid))
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("stream snapshot would treat running transaction %u as finished", wrong_xid));
}

/*
 * With suboverflowed, pg_subtrans resolves each subtransaction. With curcid 0, the writes of this
 * transaction's triggers stay invisible until the stream delivers them.
 */
Snapshot
register_running_xids_snapshot(const RunningXids *running)
{
	SnapshotData snapshot = {.snapshot_type = SNAPSHOT_MVCC,
	                         .xmin = get_running_xmin(running),
	                         .xmax = running->xmax,
	                         .xip = (TransactionId *) running->xids,
	                         .xcnt = running->count,
	                         .suboverflowed = true,
	                         .curcid = FirstCommandId};

	check_no_running_xid_is_finished(running);
	return RegisterSnapshot(&snapshot);
}
