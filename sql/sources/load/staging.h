/*
 * A leaf with no key is read under one snapshot, and each transaction is either visible to that or
 * applied from the stream. A change cannot be applied before the row that it changes is loaded, so
 * it is *staged* in freshet.staged_change until then.
 */
#ifndef FRESHET_STAGING_H
#define FRESHET_STAGING_H

#include "sql/sources/mirror/leaf.h"

/* The entry that holds a worker's snapshot. Its rows follow. The stream's are numbered by LSN. */
#define SNAPSHOT_ENTRY_NUMBER PG_INT64_MIN

/* Appends an edit to leaf->staging_buffer. */
extern void stage_edit(Leaf *leaf, WireAction action, Row row);
/* Stores leaf->staging_buffer as the changes of transaction `xid`, and detaches it. */
extern void flush_staging_buffer(Leaf *leaf, TransactionId xid);
/* Inserts one entry for the load of `leaf`. `xid` is invalid for rows that the load has read. */
extern void insert_staged_entry(const Leaf *leaf, int64 number, TransactionId xid,
                                const StringInfoData *bytes);
/* Applies and deletes entries in order, until `deadline`. Returns true if none is left. */
extern bool apply_staged_changes(Leaf *leaf, TimestampTz deadline);

/* Stages the key of a remote row that must be read again, as SQL literals. */
extern void stage_key(Leaf *leaf, Row key);
extern void delete_staged_keys(const Leaf *leaf);

/* Serializes a snapshot, to be kept as the resume_key of a leaf with no key. */
extern StringInfo pack_snapshot(TransactionId xmax, const TransactionId *running_xids,
                                uint32 xid_count);
/* Returns true if `leaf` is being loaded under one snapshot, and that sees transaction `xid`. */
extern bool is_xid_visible_to_load(const Leaf *leaf, TransactionId xid);
/* Raises an error if the load of `leaf` has exceeded freshet.max_snapshot_age. */
extern void check_snapshot_age(const Leaf *leaf);

/* Returns true if the changes of `leaf` must be staged instead of applied. */
static inline bool
is_leaf_staging(const Leaf *leaf)
{
	return leaf->key == NIL && (leaf->stage == LEAF_LOADING || leaf->stage == LEAF_DRAINING);
}

#endif
