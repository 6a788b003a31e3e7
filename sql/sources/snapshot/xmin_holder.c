#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "replication/slot.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "proto/wire.h"
#include "sql/sources/snapshot/holder_segment.h"
#include "sql/sources/snapshot/xmin_holder.h"
#include "sql/util/backoff.h"
#include "sql/util/fence.h"
#include "sql/util/settings.h"

#define HOLDER_NAME "freshet xmin holder"
#define STARTUP_TIMEOUT_MS 10000
/* The interval grows by SAMPLE_INTERVAL_MS for this many waiting samples, so the ring spans
 * minutes. */
#define SAMPLES_PER_INTERVAL_STEP 4

extern PGDLLEXPORT void freshet_run_xmin_holder(Datum handle);

/* Exit callback. Ends the segment while this process still holds the xmin. */
static void
end_own_segment(int code, Datum handle)
{
	HolderSegment *segment;

	LWLockReleaseAll();
	segment = lock_segment_by_handle(DatumGetUInt32(handle));
	if (segment != NULL)
		end_holder_segment(segment);
}

/* Raises this process's xmin to that of the older batch, unless a batch has no valid snapshot yet.
 */
static void
advance_held_xmin(HolderSegment *segment)
{
	TransactionId xmin = segment->retained_xmin;

	for (const BatchState *batch = segment->batches; batch < segment->batches + 2; batch++)
	{
		if (batch->is_used && batch->sample_number == 0)
			return;
		if (batch->is_used)
			xmin = TransactionIdOlder(xmin, get_running_xmin(get_batch_xids(segment, batch)));
	}
	if (TransactionIdFollows(xmin, MyProc->xmin))
		MyProc->xmin = xmin;
}

/* Adds a sample if a transaction has ended since the last, and the interval has passed. */
static void
add_sample_if_due(HolderSegment *segment)
{
	static uint64 sampled_completion_count;
	static int skipped_interval_count;
	uint64 completion_count = take_real_snapshot()->snapXactCompletionCount;
	uint64 waiting_count = segment->next_number - segment->first_number;

	if (completion_count == sampled_completion_count ||
	    (uint64) skipped_interval_count++ < waiting_count / SAMPLES_PER_INTERVAL_STEP)
		return;
	sampled_completion_count = completion_count;
	skipped_interval_count = 0;
	add_sample(segment);
}

/*
 * Returns true if a command waits for this database to have no sessions: DROP DATABASE, a rename,
 * or its use as a template. Each of them locks the database first.
 */
static bool
is_database_locked(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
	if (LockAcquire(&tag, RowExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, RowExclusiveLock, true);
	return false;
}

/* Returns true if an applier can resume this database's stream. See freshet.get_slot_name. */
static bool
has_replication_slot(void)
{
	char name[NAMEDATALEN];

	snprintf(name, sizeof(name), "freshet_%u", MyDatabaseId);
	return SearchNamedReplicationSlot(name, true) != NULL;
}

/* Does the work of one interval. Returns false if the holder must exit. */
static bool
run_holder_interval(dsm_handle handle)
{
	HolderSegment *segment = lock_segment_by_handle(handle);
	int max_age_ms;
	bool has_expired;

	if (segment == NULL)
		return false;
	advance_held_xmin(segment);
	add_sample_if_due(segment);
	max_age_ms = segment->max_age_ms;
	has_expired = Max(compute_xmin_age_ms(segment), get_elapsed_ms(segment->engine_time)) >
	              max_age_ms - SAMPLE_INTERVAL_MS;
	unlock_holder_segment(segment);
	if (has_expired)
		ereport(LOG,
		        errmsg("releasing the xmin, because the applier has stopped or lags by more than "
		               "freshet.max_xmin_age (%d ms)",
		               max_age_ms));
	return !has_expired && (copy_shared_state().applier_pid != 0 ||
	                        (has_replication_slot() && !is_database_locked()));
}

/*
 * The worker's main function. It runs no transaction, since a commit would clear its xmin, and
 * CREATE INDEX CONCURRENTLY would wait for one that stayed open. Its first snapshot sets the xmin.
 */
void
freshet_run_xmin_holder(Datum handle)
{
	HolderSegment *segment;
	Oid database;

	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	memcpy(&database, MyBgworkerEntry->bgw_extra, sizeof(database));
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	before_shmem_exit(end_own_segment, handle);
	segment = lock_segment_by_handle(DatumGetUInt32(handle));
	if (segment == NULL)
		return;
	add_sample_if_due(segment);
	segment->holder = MyProc;
	unlock_holder_segment(segment);
	request_fence();
	do
	{
		WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, SAMPLE_INTERVAL_MS,
		          PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	} while (!ShutdownRequestPending && run_holder_interval(DatumGetUInt32(handle)));
}

/*
 * Creates a segment, and registers its worker. Returns false if no worker slot is free. All that
 * has been consumed is visible, so the first batch's state can start from the present. It becomes
 * valid when the stream has passed the holder's first sample, which is later.
 */
static bool
start_xmin_holder(XLogRecPtr batch_lsn)
{
	BackgroundWorker worker = {.bgw_name = HOLDER_NAME,
	                           .bgw_type = HOLDER_NAME,
	                           .bgw_flags =
	                               BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
	                           .bgw_start_time = BgWorkerStart_RecoveryFinished,
	                           .bgw_restart_time = BGW_NEVER_RESTART,
	                           .bgw_library_name = EXTENSION_NAME,
	                           .bgw_function_name = "freshet_run_xmin_holder"};
	HolderSegment *segment;
	dsm_handle handle = create_holder_segment(&segment);

	segment->engine_time = GetCurrentTimestamp();
	segment->max_age_ms = settings.max_xmin_age;
	segment->batches[0] = (BatchState){.is_used = true, .batch_lsn = batch_lsn};
	copy_snapshot_xids(get_batch_xids(segment, &segment->batches[0]), take_real_snapshot());
	unlock_holder_segment(segment);
	lock_shared_state()->xmin_holder = handle;
	unlock_shared_state();
	worker.bgw_main_arg = UInt32GetDatum(handle);
	memcpy(worker.bgw_extra, &MyDatabaseId, sizeof(MyDatabaseId));
	if (RegisterDynamicBackgroundWorker(&worker, NULL))
		return true;
	stop_xmin_holder();
	return false;
}

bool
ensure_xmin_holder(XLogRecPtr batch_lsn)
{
	static TimestampTz start_time;
	HolderSegment *segment = lock_holder_segment();

	if (segment != NULL &&
	    (segment->holder != NULL || get_elapsed_ms(start_time) < STARTUP_TIMEOUT_MS))
	{
		unlock_holder_segment(segment);
		return true;
	}
	if (segment != NULL)
		end_holder_segment(segment);
	start_time = GetCurrentTimestamp();
	/* Subscriptions and parallel queries need worker slots too. */
	return count_xmin_holders() < max_worker_processes / 2 && start_xmin_holder(batch_lsn);
}

void
stop_xmin_holder(void)
{
	HolderSegment *segment = lock_holder_segment();

	if (segment != NULL)
		end_holder_segment(segment);
}

double
get_held_xmin_age_ms(void)
{
	HolderSegment *segment = lock_holder_segment();
	double age_ms = segment != NULL ? compute_xmin_age_ms(segment) : -1;

	if (segment != NULL)
		unlock_holder_segment(segment);
	return age_ms;
}
