/*
 * The shared memory of a database's xmin holder. It lasts as long as the holder, so it survives a
 * restart of the applier, and no stream snapshot can outlive the xmin that it needs.
 */
#ifndef FRESHET_HOLDER_SEGMENT_H
#define FRESHET_HOLDER_SEGMENT_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "storage/dsm.h"
#include "storage/lwlock.h"

#include "sql/sources/snapshot/running_xids.h"

#define MAX_SAMPLES 128
#define SAMPLE_INTERVAL_MS 50
/* A visibility check searches these linearly, so with more a recomputation is cheaper. */
#define MAX_RUNNING_XIDS 65536

/*
 * A sample is a real snapshot. Once the stream has passed its `lsn`, every transaction that it
 * treats as finished has been consumed, or did not write a source.
 */
typedef struct Sample
{
	XLogRecPtr lsn;
	TimestampTz time;
} Sample;

/* The stream snapshot of one batch. */
typedef struct BatchState
{
	bool is_used;
	XLogRecPtr batch_lsn;
	uint64 sample_number; /* of the last sample merged into it; while 0 it is not valid */
	TimestampTz
		next_sample_time; /* of the first that a later batch has taken from the ring, or 0 */
} BatchState;

typedef struct HolderSegment
{
	LWLock lock;
	struct PGPROC *holder; /* NULL until it holds an xmin, and once it has ended */
	bool has_ended;
	TimestampTz engine_time; /* when the main backend last reported progress */
	int max_age_ms;

	/* The batch that has committed, and either the one before it or one that has not yet. */
	BatchState batches[2];
	TransactionId retained_xmin; /* of the oldest RetainedSnapshot, if there is one */

	/* A ring buffer of the samples that the stream has not passed. Numbers ascend across holders.
	 */
	uint64 first_number, next_number;
	Sample samples[MAX_SAMPLES];
	/* The RunningXids of each batch and of each sample follow. */
} HolderSegment;

/* Creates and locks a segment, which becomes this backend's current one. Returns its handle. */
extern dsm_handle create_holder_segment(HolderSegment **segment);
/* Attaches to the segment `handle`, and locks it exclusively. Returns NULL if it has ended. */
extern HolderSegment *lock_segment_by_handle(dsm_handle handle);
/* Calls lock_segment_by_handle for this database's xmin holder. */
extern HolderSegment *lock_holder_segment(void);
extern void unlock_holder_segment(HolderSegment *segment);
/* Marks the locked `segment` as ended, which makes its holder exit, and unlocks it. */
extern void end_holder_segment(HolderSegment *segment);

extern RunningXids *get_batch_xids(HolderSegment *segment, const BatchState *batch);
extern RunningXids *get_sample_xids(HolderSegment *segment, uint64 number);
/* Adds the present as a sample, and returns its number. In a full ring it replaces the newest. */
extern uint64 add_sample(HolderSegment *segment);
/* Returns the age of the oldest sample that one of the batches lacks, or 0 if there is none. */
extern double compute_xmin_age_ms(const HolderSegment *segment);

/* Takes a real snapshot, in or outside a transaction. It is valid until the next call. */
extern Snapshot take_real_snapshot(void);

#endif
