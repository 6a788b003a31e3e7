/* Unpacks the messages of a batch, and passes each part to the kinds of input that read WAL. */
#ifndef FRESHET_BATCH_H
#define FRESHET_BATCH_H

#include "datatype/timestamp.h"

#include "sql/sources/input.h"
#include "sql/sources/source_database.h"

typedef struct Batch
{
	TimestampTz start_time; /* 0 between batches */
	int64 row_count;
	int input_count; /* those that it has reserved locks for */
	/* Of the transaction that is being applied. */
	XLogRecPtr commit_lsn;
	TimestampTz commit_time;
} Batch;

typedef struct RelationKey
{
	Oid source_db;
	Oid relid; /* in that database */
} RelationKey;

/* Discards the current batch, after reset_engine_state. */
extern void reset_batch(void);
extern const Batch *get_batch(void);
/* Applies length-prefixed messages to the inputs. Starts a batch unless one is in progress. */
extern void apply_messages(const SourceDatabase *source_db, StringInfo messages);
/* Adds the batch to the counters in shared memory, and ends it. */
extern void finish_batch(void);

/* Counts the locks of `input` against this batch. Returns false if they exceed the lock budget. */
extern bool reserve_batch_locks(Input *input);
/* Returns the table whose rows were being applied at the last error, once. Its relid may be 0. */
extern RelationKey consume_failed_relation(void);
extern void report_malformed_message(void);

#endif
