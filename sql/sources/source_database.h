/*
 * A source database has sources: it is this database, or one behind a foreign server. Each has its
 * own replication slot and stream.
 *
 * LSNs of different servers cannot be compared, so all waiting is in terms of the local WAL. A
 * source database's *watermark* is a local LSN: the engine has applied everything that had
 * committed there when the local WAL ended at that LSN. For a remote one, a later fence shows that.
 */
#ifndef FRESHET_SOURCE_DATABASE_H
#define FRESHET_SOURCE_DATABASE_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/snapshot.h"

#define LOCAL_SOURCE_DB InvalidOid

typedef struct Watermark
{
	XLogRecPtr lsn;
	TimestampTz as_of; /* nothing that had committed by this time is missing */
} Watermark;

typedef struct SourceDatabase
{
	Oid id;
	XLogRecPtr stream_lsn; /* in its own WAL: the stream is applied up to here */
	Watermark watermark;
	Watermark previous_watermark; /* at the start of this applier call */

	/* The rest is valid only in the main backend. */
	bool is_in_use;      /* some input needs its stream */
	char *column_filter; /* the plugin's `columns` option */
	uint64 config_hash;  /* changes when its stream must restart */
	bool has_remote_task;
	bool is_lagging;            /* the warning about freshet.wal_max_lag_bytes has been logged */
	TimestampTz next_load_time; /* under freshet.max_load_rate */
} SourceDatabase;

/* Empties the list of source databases, after reset_engine_state. */
extern void reset_source_databases(void);
/* Reads all source databases, and the batch LSN, from the catalog. */
extern void read_source_databases(Snapshot snapshot);
extern const List *get_source_databases(void);
/* Returns the source database with this ID, or NULL if it has not been read. */
extern SourceDatabase *find_source_database(Oid id);
/* Like find_source_database, but reads a new one, and raises an error if there is none. */
extern SourceDatabase *get_source_database(Oid id);
/* Stores the source database's LSNs, and the batch LSN. */
extern void save_source_database(const SourceDatabase *source_db);
/* Deletes what the catalog has about a source database whose slot has been dropped. */
extern void remove_source_database(SourceDatabase *source_db);

/*
 * The batch LSN identifies the last batch, and so the state of all inputs after it. It is the end
 * of the local WAL when that batch's last call began.
 */
extern XLogRecPtr get_batch_lsn(void);
/* Saves the previous watermarks. `end_lsn` becomes the batch LSN if this call ends a batch. */
extern void begin_watermark_update(XLogRecPtr end_lsn);
extern void advance_batch_lsn(void);
/* Makes get_previous_watermark return the new batch LSN for the rest of this call. */
extern void reset_previous_batch_lsn(void);
/*
 * Advances watermark.as_of to `age` microseconds before this statement, unless `age` is negative.
 */
extern void advance_watermark_time(SourceDatabase *source_db, int64 age);

/* Returns the minimum watermark of the source databases in `ids`. For NIL it is the batch LSN. */
extern Watermark get_min_watermark(const List *ids);
/* Like get_min_watermark, but as it was before this call's batch. */
extern Watermark get_previous_watermark(const List *ids);
/* Returns the minimum of the batch LSN and the watermarks of all source databases in use. */
extern XLogRecPtr get_global_watermark_lsn(void);

/*
 * idle_position.c. Advances the local stream_lsn to `received_lsn` without a commit, while the
 * stream has nothing to apply. Returns an LSN that follows every commit so far.
 */
extern XLogRecPtr advance_idle_position(SourceDatabase *source_db, XLogRecPtr received_lsn);

#endif
