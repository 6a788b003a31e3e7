/*
 * A batch's stream snapshot is an MVCC snapshot that sees exactly the transactions that the engine
 * had consumed at the end of that batch. It is the last sample that the stream has passed, plus
 * each transaction consumed since. Under it, a source shows what a mirror would hold.
 *
 * The stream reports only the transactions that wrote a published table. So the snapshot is exact
 * for a table once it includes a sample that was taken after that table's last unreported write.
 */
#ifndef FRESHET_STREAM_SNAPSHOT_H
#define FRESHET_STREAM_SNAPSHOT_H

#include "access/xlogdefs.h"
#include "utils/snapshot.h"

#include "proto/wire.h"

/* Discards an unfinished batch and the retained snapshots, after reset_engine_state. */
extern void reset_stream_snapshots(void);
/* Adds a local transaction to the current batch, given its last message. It must be visible. */
extern void record_consumed_transaction(const WireMessage *message);
/*
 * Derives the snapshot of batch `batch_lsn` from that of previous_batch_lsn, with the stream
 * applied up to `stream_lsn`. If the two are equal, the stream has delivered nothing since.
 */
extern void advance_stream_snapshot(XLogRecPtr previous_batch_lsn, XLogRecPtr batch_lsn,
                                    XLogRecPtr stream_lsn);

/*
 * Returns the registered stream snapshot of one of the last two batches, whose xmin this backend
 * then holds too. Returns InvalidSnapshot for another batch, or if the xmin has been lost.
 */
extern Snapshot register_stream_snapshot(XLogRecPtr batch_lsn);

/* A stream snapshot that the main backend keeps for later batches, and whose xmin stays held. */
typedef struct RetainedSnapshot RetainedSnapshot;

/* Returns NULL if register_stream_snapshot would fail. */
extern RetainedSnapshot *retain_stream_snapshot(XLogRecPtr batch_lsn);
/* Like register_stream_snapshot. */
extern Snapshot register_retained_snapshot(const RetainedSnapshot *retained);
extern void release_retained_snapshot(RetainedSnapshot *retained);

/* Takes a sample, and requests a fence after it. Returns a number for has_merged_sample. */
extern uint64 request_sample(void);
/* Returns true if batch `batch_lsn` has a stream snapshot that includes sample `number`. */
extern bool has_merged_sample(XLogRecPtr batch_lsn, uint64 number);

#endif
