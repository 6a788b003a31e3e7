/*
 * Computes the change of an input that is read in place. A row that a message carries whole goes
 * straight into the change. For any other row only its key is noted, and the batch's end replaces
 * all changes of that key by its row under this batch's snapshot minus that under the previous one.
 */
#ifndef FRESHET_IN_PLACE_CHANGES_H
#define FRESHET_IN_PLACE_CHANGES_H

#include "sql/sources/mirror/leaf.h"

/* Adds `key`, a row of which only the key and the leaf count, to the keys to look up. */
extern void queue_changed_key(Mirror *mirror, Row key);
/* Discards the input's change, and invalidates its leaves. */
extern void abandon_changed_keys(Mirror *mirror, const char *reason);
/* Completes the input's change, or invalidates its leaves if the old rows cannot be read. */
extern void resolve_changed_keys(Mirror *mirror, XLogRecPtr previous_batch_lsn);

/*
 * Returns a copy of the tuple in `slot` as a row of `leaf`. Its TOAST values are fetched, since
 * they may be vacuumed once the snapshot is released.
 */
extern Row copy_source_row(const Leaf *leaf, TupleTableSlot *slot);

#endif
