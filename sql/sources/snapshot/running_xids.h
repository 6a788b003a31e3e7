/*
 * The transactions that a snapshot treats as running: every xid from xmax on, and those in `xids`.
 * A subtransaction below xmax has the status of its top-level transaction.
 */
#ifndef FRESHET_RUNNING_XIDS_H
#define FRESHET_RUNNING_XIDS_H

#include "utils/snapshot.h"

typedef struct RunningXids
{
	TransactionId xmax;
	int count;
	TransactionId xids[FLEXIBLE_ARRAY_MEMBER]; /* ascending */
} RunningXids;

static inline Size
get_running_xids_size(int count)
{
	return offsetof(RunningXids, xids) + count * sizeof(TransactionId);
}

/* Returns the oldest xid that `running` treats as running. */
static inline TransactionId
get_running_xmin(const RunningXids *running)
{
	return running->count > 0 ? running->xids[0] : running->xmax;
}

/*
 * Fills `running` from the real `snapshot`, and adds this backend's xid, which a snapshot omits.
 * It must have room for GetMaxSnapshotXidCount xids.
 */
extern void copy_snapshot_xids(RunningXids *running, Snapshot snapshot);

/* Returns the transactions that are running according to both `a` and `b`. */
extern RunningXids *intersect_running_xids(const RunningXids *a, const RunningXids *b);

/*
 * Returns `running` without the `finished` xids, which it sorts. Returns NULL if the result would
 * have more than max_count xids.
 */
extern RunningXids *remove_finished_xids(const RunningXids *running, TransactionId *finished,
                                         int finished_count, int max_count);

/*
 * Returns a registered snapshot that treats exactly `running` and this transaction as running. The
 * caller must hold its xmin. Raises an error if it would treat a running transaction as finished.
 */
extern Snapshot register_running_xids_snapshot(const RunningXids *running);

#endif
