/*
 * The state machine of a leaf's load, for local and remote tables. Only load_state.c changes
 * Leaf.stage. local_load.c and remote_tasks.c do the work of each stage, and report it here.
 *
 *   stage                   ends when
 *   LEAF_INVALID            its rows have been removed from the mirror
 *   LEAF_NEW                the table is in the publication
 *   LEAF_PUBLISHED          the transactions that may have written it earlier are known
 *   LEAF_AWAITING_WRITERS   those have ended
 *   LEAF_AWAITING_FENCE     the watermark has passed a later fence, and reading begins
 *   LEAF_LOADING            all rows have been read
 *   LEAF_DRAINING           no staged change is left; skipped if nothing can have been staged
 *   LEAF_LOADED
 *
 * Decoded changes are ignored before LEAF_LOADING. By then the stream has passed every transaction
 * that began writing before the table was published. So a snapshot sees all that was ignored, and
 * every later transaction is decoded in full.
 *
 * A leaf that is read in place has nothing to load. It goes from LEAF_AWAITING_FENCE to LEAF_LOADED
 * once the stream snapshot is exact for it.
 */
#ifndef FRESHET_LOAD_STATE_H
#define FRESHET_LOAD_STATE_H

#include "sql/sources/mirror/leaf.h"

/* Reasons for invalidate_leaf. */
#define SCHEMA_CHANGED_REASON "its columns or its key changed"
#define ROW_MISMATCH_REASON "a decoded change did not match the loaded rows"

/* Moves `leaf` to the next stage. Use begin_load for LEAF_AWAITING_FENCE. */
extern void complete_load_stage(Leaf *leaf);
/* Moves `leaf` to LEAF_LOADING, with a new load_id and `key` as its key. */
extern void begin_load(Leaf *leaf, const List *key);
/* Moves `leaf` to LEAF_LOADED. Its mirror is consistent once the stream passes the present. */
extern void finish_load(Leaf *leaf);
/* Moves a loaded leaf back to LEAF_DRAINING, because something was staged for it, and saves it. */
extern void reopen_draining_stage(Leaf *leaf);
/* Sets the stage of a foreign root, which has no load: LEAF_LOADED, or else LEAF_NEW. */
extern void set_foreign_root_stage(Leaf *leaf, bool is_loaded);

/* Moves `leaf` to LEAF_INVALID because it is no longer needed. That counts as no failure. */
extern void cancel_load(Leaf *leaf);
/* Makes `leaf` load again, because its rows cannot be derived from the stream. Logs `reason`. */
extern void invalidate_leaf(Leaf *leaf, const char *reason);
/* Invalidates the leaves of a table, or with InvalidOid all leaves of `source_db`. */
extern void invalidate_relation_leaves(Oid source_db, Oid relid, const char *reason);
/* Delays the next step. After repeated failures, stores `error`, which blocks the source. */
extern void record_load_failure(Leaf *leaf, const char *error);

/* Sets leaf->resume_key to a copy of `bytes`. It does not free the previous value. */
extern void set_resume_key(Leaf *leaf, const StringInfoData *bytes);
/* Delays further loading from the leaf's source database, by freshet.max_load_rate. */
extern void apply_load_rate_limit(const Leaf *leaf, int64 row_count, TimestampTz start_time);

#endif
