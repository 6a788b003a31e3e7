/*
 * Writes to a mirror. Edits are queued, then applied in key order so that each row is written once.
 */
#ifndef FRESHET_EDITS_H
#define FRESHET_EDITS_H

#include "sql/sources/mirror/leaf.h"
#include "sql/storage/store.h"

/* The maximum time for which loading or removing mirror rows may delay the next batch. */
#define CHUNK_DURATION_MS 100

/*
 * Queues an insert, update or delete for the mirror of `leaf`, or stages it if leaf->staging_buffer
 * is set. `row` must have its leaf columns set, and stay valid until the edits are applied.
 * `has_value` marks the columns that an update sets; NULL means all. An update must not change the
 * key, and is not allowed for a leaf with no key.
 */
extern void queue_edit(Leaf *leaf, WireAction action, Row row, const bool *has_value);
/* Applies the queued edits of `mirror`. Invalidates a leaf whose edits do not match its rows. */
extern void apply_edits(Mirror *mirror);
/* Calls apply_edits for every mirror. */
extern void apply_all_edits(void);

/*
 * Applies the queued edits, and copies the mirror row with the key of `key` to *result. Returns
 * false if there is none.
 */
extern bool fetch_mirror_row(Leaf *leaf, Row key, Row *result);

/* Adds an inserted or deleted row to the mirror's change, and marks all columns as changed. */
extern void record_insert_or_delete(Mirror *mirror, Row row, int64 weight);
/*
 * Adds the difference between two versions of a row to the mirror's change. A version that does not
 * exist has NULL arrays. Returns false if they are identical.
 */
extern bool record_row_versions(Mirror *mirror, Row old, Row new);

/* Adds `rows`, which a load has written to the mirror's table, to the mirror's change. */
extern void record_loaded_rows(Mirror *mirror, Change *rows);

/* Deletes `stored`, the current row of `store`, and records that in the mirror's change. */
extern void delete_mirror_row(Mirror *mirror, Store *store, Row stored);

/*
 * removal.c. Deletes the rows of `leaf` from its mirror. Returns false if it stopped at `deadline`;
 * no rows may then be added to the leaf until a later call returns true.
 */
extern bool remove_leaf_rows(Leaf *leaf, TimestampTz deadline);

#endif
