#include "postgres.h"

#include "access/transam.h"
#include "lib/stringinfo.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "proto/compat.h"
#include "sql/sources/snapshot/holder_segment.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/util/engine_state.h"
#include "sql/util/fence.h"
#include "sql/util/settings.h"

struct RetainedSnapshot
{
	dsm_handle holder; /* another one has not held its xmin throughout */
	RunningXids *running;
};

/* The array of the xids that this batch has consumed, or NULL. */
static StringInfo consumed_xids;
static List *retained_snapshots; /* oldest first */

void
reset_stream_snapshots(void)
{
	consumed_xids = NULL;
	retained_snapshots = NIL;
}

void
record_consumed_transaction(const WireMessage *message)
{
	if (consumed_xids == NULL)
	{
		MemoryContext old_context = MemoryContextSwitchTo(TopTransactionContext);

		consumed_xids = makeStringInfo();
		MemoryContextSwitchTo(old_context);
	}
	appendBinaryStringInfoNT(consumed_xids, (const char *) &message->xid, sizeof(TransactionId));
	if (message->n_subxids > 0)
		appendBinaryStringInfoNT(consumed_xids, (const char *) message->subxids,
		                         (int) (message->n_subxids * sizeof(TransactionId)));
}

/* Returns the state of batch `batch_lsn`, or NULL. */
static BatchState *
find_batch_state(HolderSegment *segment, XLogRecPtr batch_lsn)
{
	for (BatchState *batch = segment->batches; batch < segment->batches + 2; batch++)
		if (batch->is_used && batch->batch_lsn == batch_lsn)
			return batch;
	return NULL;
}

/* Removes the samples that `stream_lsn` has passed. Returns the number of the last, or 0. */
static uint64
consume_passed_samples(HolderSegment *segment, XLogRecPtr stream_lsn)
{
	uint64 number = 0;

	while (segment->first_number < segment->next_number &&
	       segment->samples[segment->first_number % MAX_SAMPLES].lsn <= stream_lsn)
		number = segment->first_number++;
	return number;
}

/*
 * Stores the state that follows `previous`, in the other slot. Returns false if it has too many
 * running transactions.
 */
static bool
store_next_batch_state(HolderSegment *segment, BatchState *previous, XLogRecPtr batch_lsn,
                       XLogRecPtr stream_lsn)
{
	BatchState *next = &segment->batches[previous == &segment->batches[0]];
	const RunningXids *running = get_batch_xids(segment, previous);
	TimestampTz first_sample_time = segment->samples[segment->first_number % MAX_SAMPLES].time;
	uint64 sample_number = consume_passed_samples(segment, stream_lsn);

	if (sample_number != 0 && previous->next_sample_time == 0)
		previous->next_sample_time = first_sample_time;
	if (sample_number != 0)
		running = intersect_running_xids(running, get_sample_xids(segment, sample_number));
	if (consumed_xids != NULL)
		running = remove_finished_xids(running, (TransactionId *) consumed_xids->data,
		                               consumed_xids->len / (int) sizeof(TransactionId),
		                               MAX_RUNNING_XIDS);
	if (running == NULL)
		return false;
	memcpy(get_batch_xids(segment, next), running, get_running_xids_size(running->count));
	*next = (BatchState){true, batch_lsn, Max(sample_number, previous->sample_number),
	                     sample_number != 0 ? 0 : previous->next_sample_time};
	previous->is_used = previous->batch_lsn != batch_lsn;
	return true;
}

static void
update_retained_xmin(HolderSegment *segment)
{
	segment->retained_xmin =
		retained_snapshots != NIL
			? get_running_xmin(((RetainedSnapshot *) linitial(retained_snapshots))->running)
			: InvalidTransactionId;
}

/* The previous batch's state stays, because this transaction may still abort. */
void
advance_stream_snapshot(XLogRecPtr previous_batch_lsn, XLogRecPtr batch_lsn, XLogRecPtr stream_lsn)
{
	HolderSegment *segment = lock_holder_segment();
	BatchState *previous = segment != NULL ? find_batch_state(segment, previous_batch_lsn) : NULL;

	if (previous != NULL && store_next_batch_state(segment, previous, batch_lsn, stream_lsn))
	{
		segment->engine_time = GetCurrentTimestamp();
		segment->max_age_ms = settings.max_xmin_age;
		update_retained_xmin(segment);
		unlock_holder_segment(segment);
	}
	else if (segment != NULL)
		end_holder_segment(segment);
	consumed_xids = NULL;
}

/* Lowers this backend's xmin to `xmin`, which `holder` holds. Returns false if it does not. */
static bool
hold_xmin(PGPROC *holder, TransactionId xmin)
{
	if (holder == NULL || TransactionIdFollows(holder->xmin, xmin))
		return false;
	/* ProcArrayInstallRestoredXmin would raise an older xmin. */
	return (TransactionIdIsValid(MyProc->xmin) &&
	        TransactionIdPrecedesOrEquals(MyProc->xmin, xmin)) ||
	       ProcArrayInstallRestoredXmin(xmin, holder);
}

Snapshot
register_stream_snapshot(XLogRecPtr batch_lsn)
{
	HolderSegment *segment = lock_holder_segment();
	const BatchState *batch = segment != NULL ? find_batch_state(segment, batch_lsn) : NULL;
	Snapshot snapshot = InvalidSnapshot;

	if (batch != NULL && batch->sample_number != 0 &&
	    hold_xmin(segment->holder, get_running_xmin(get_batch_xids(segment, batch))))
		snapshot = register_running_xids_snapshot(get_batch_xids(segment, batch));
	if (segment != NULL)
		unlock_holder_segment(segment);
	return snapshot;
}

RetainedSnapshot *
retain_stream_snapshot(XLogRecPtr batch_lsn)
{
	HolderSegment *segment = lock_holder_segment();
	const BatchState *batch = segment != NULL ? find_batch_state(segment, batch_lsn) : NULL;
	RetainedSnapshot *retained = NULL;

	if (batch != NULL && batch->sample_number != 0)
	{
		MemoryContext old_context = MemoryContextSwitchTo(get_engine_context());
		const RunningXids *running = get_batch_xids(segment, batch);
		Size size = get_running_xids_size(running->count);

		retained = palloc(sizeof(RetainedSnapshot));
		*retained = (RetainedSnapshot){copy_shared_state().xmin_holder,
		                               memcpy(palloc(size), running, size)};
		retained_snapshots = lappend(retained_snapshots, retained);
		update_retained_xmin(segment);
		MemoryContextSwitchTo(old_context);
	}
	if (segment != NULL)
		unlock_holder_segment(segment);
	return retained;
}

Snapshot
register_retained_snapshot(const RetainedSnapshot *retained)
{
	HolderSegment *segment = lock_segment_by_handle(retained->holder);
	Snapshot snapshot = InvalidSnapshot;

	if (segment != NULL && hold_xmin(segment->holder, get_running_xmin(retained->running)))
		snapshot = register_running_xids_snapshot(retained->running);
	if (segment != NULL)
		unlock_holder_segment(segment);
	return snapshot;
}

void
release_retained_snapshot(RetainedSnapshot *retained)
{
	retained_snapshots = list_delete_ptr(retained_snapshots, retained);
	pfree(retained->running);
	pfree(retained);
}

/* Until a holder has started there is no sample, so every future one will do. */
uint64
request_sample(void)
{
	HolderSegment *segment = lock_holder_segment();
	uint64 number = segment != NULL && segment->holder != NULL ? add_sample(segment) : 1;

	if (segment != NULL)
		unlock_holder_segment(segment);
	request_fence();
	return number;
}

bool
has_merged_sample(XLogRecPtr batch_lsn, uint64 number)
{
	HolderSegment *segment = lock_holder_segment();
	const BatchState *batch = segment != NULL ? find_batch_state(segment, batch_lsn) : NULL;
	bool has_merged = batch != NULL && batch->sample_number >= number;

	if (segment != NULL)
		unlock_holder_segment(segment);
	return has_merged;
}
