/*
 * An input that is read in place keeps no copy. Its scans read the source itself, under the stream
 * snapshot. If its change cannot be computed, its readers are recomputed instead.
 */
#ifndef FRESHET_IN_PLACE_H
#define FRESHET_IN_PLACE_H

#include "sql/sources/mirror/mirror.h"

/* Starts or stops the xmin holder, as the inputs require. Returns a delay, or NO_TIMER. */
extern int maintain_xmin_holder(void);
/* Returns true if pruning would ignore the held xmin, so that rows went missing with no error. */
extern bool is_old_snapshot_threshold_set(void);
/* Returns true if the holder has long failed to get a background worker slot. */
extern bool is_xmin_holder_unavailable(void);

/* Forces every reader of the inconsistent input to be rebuilt. None may be in the main lane. */
extern void discard_change_history(Mirror *mirror);

/* These note events on the local table `relid` that make a mirror the cheaper choice. */
extern void record_truncation(Oid relid);
extern void record_missing_old_row(Oid relid);
extern bool is_truncated_often(Oid relid);
extern bool has_missed_old_row(Oid relid);

#endif
