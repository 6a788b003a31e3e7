#include "postgres.h"

#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"

#include "sql/sources/snapshot/holder_segment.h"
#include "sql/util/shmem.h"
#include "sql/util/wal.h"

#define BATCH_XIDS_SIZE get_running_xids_size(MAX_RUNNING_XIDS + GetMaxSnapshotXidCount())
#define SAMPLE_XIDS_SIZE get_running_xids_size(GetMaxSnapshotXidCount())

static dsm_segment *mapping;

/* Makes `new_mapping`, which may be NULL, last for the session, and detaches the previous one. */
static void
replace_mapping(dsm_segment *new_mapping)
{
	if (mapping != NULL)
		dsm_detach(mapping);
	mapping = new_mapping;
	if (mapping != NULL)
		dsm_pin_mapping(mapping);
}

/* Numbering starts at the end of WAL, which grows faster than samples are taken. */
dsm_handle
create_holder_segment(HolderSegment **segment)
{
	uint64 first_number = GetXLogInsertRecPtr();

	replace_mapping(dsm_create(
		sizeof(HolderSegment) + 2 * BATCH_XIDS_SIZE + MAX_SAMPLES * SAMPLE_XIDS_SIZE, 0));
	*segment = dsm_segment_address(mapping);
	**segment = (HolderSegment){.first_number = first_number, .next_number = first_number};
	LWLockInitialize(&(*segment)->lock, LWLockNewTrancheId());
	LWLockAcquire(&(*segment)->lock, LW_EXCLUSIVE);
	return dsm_segment_handle(mapping);
}

HolderSegment *
lock_segment_by_handle(dsm_handle handle)
{
	HolderSegment *segment;

	if (mapping == NULL || dsm_segment_handle(mapping) != handle)
		replace_mapping(handle != DSM_HANDLE_INVALID ? dsm_attach(handle) : NULL);
	if (mapping == NULL)
		return NULL;
	segment = dsm_segment_address(mapping);
	LWLockAcquire(&segment->lock, LW_EXCLUSIVE);
	if (!segment->has_ended)
		return segment;
	unlock_holder_segment(segment);
	return NULL;
}

HolderSegment *
lock_holder_segment(void)
{
	return lock_segment_by_handle(copy_shared_state().xmin_holder);
}

void
unlock_holder_segment(HolderSegment *segment)
{
	LWLockRelease(&segment->lock);
}

void
end_holder_segment(HolderSegment *segment)
{
	if (segment->holder != NULL)
		SetLatch(&segment->holder->procLatch);
	segment->holder = NULL;
	segment->has_ended = true;
	unlock_holder_segment(segment);
	unregister_xmin_holder(dsm_segment_handle(mapping));
}

RunningXids *
get_batch_xids(HolderSegment *segment, const BatchState *batch)
{
	return (RunningXids *) ((char *) (segment + 1) + (batch - segment->batches) * BATCH_XIDS_SIZE);
}

RunningXids *
get_sample_xids(HolderSegment *segment, uint64 number)
{
	return (RunningXids *) ((char *) (segment + 1) + 2 * BATCH_XIDS_SIZE +
	                        number % MAX_SAMPLES * SAMPLE_XIDS_SIZE);
}

/* GetSnapshotData allocates the arrays of each struct once, and never frees them. */
Snapshot
take_real_snapshot(void)
{
	static SnapshotData snapshot = {.snapshot_type = SNAPSHOT_MVCC};

	return GetSnapshotData(&snapshot);
}

uint64
add_sample(HolderSegment *segment)
{
	uint64 number = Min(segment->next_number, segment->first_number + MAX_SAMPLES - 1);

	/* The LSN must be read after the snapshot, so that it follows each commit that that sees. */
	copy_snapshot_xids(get_sample_xids(segment, number), take_real_snapshot());
	segment->samples[number % MAX_SAMPLES] = (Sample){get_last_record_end(), GetCurrentTimestamp()};
	segment->next_number = number + 1;
	return number;
}

double
compute_xmin_age_ms(const HolderSegment *segment)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz oldest_time = segment->first_number < segment->next_number
	                              ? segment->samples[segment->first_number % MAX_SAMPLES].time
	                              : now;

	for (const BatchState *batch = segment->batches; batch < segment->batches + 2; batch++)
		if (batch->is_used && batch->next_sample_time != 0)
			oldest_time = Min(oldest_time, batch->next_sample_time);
	return (double) (now - oldest_time) / 1000;
}
