/*
 * While a source is locked, the changed keys of its input cannot be looked up. They are then kept,
 * with the snapshot that shows their old rows, and the input is inconsistent. So only its readers
 * wait, and nothing is recomputed unless the lock lasts long.
 */
#ifndef FRESHET_DEFERRAL_H
#define FRESHET_DEFERRAL_H

#include "sql/sources/mirror/mirror.h"
#include "sql/sources/snapshot/stream_snapshot.h"

typedef struct Deferral
{
	MemoryContext context;
	TimestampTz start_time;
	RetainedSnapshot *old_snapshot;
	List *entries; /* of NetRow; a key has weight 0 */
} Deferral;

/*
 * At the end of a batch, moves the input's keys and change to its deferral and returns true, if the
 * source is locked. Otherwise moves any deferred ones back.
 */
extern bool defer_changes_if_locked(Mirror *mirror, XLogRecPtr previous_batch_lsn);
/* Frees the input's deferral, if it has one. */
extern void end_deferral(Mirror *mirror);

#endif
