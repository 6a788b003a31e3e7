/*
 * The rows of a partition that joins or leaves a source do not pass through the change buffer. The
 * input notes only its serial at that time. A reader whose offset is earlier then reads an added
 * leaf itself, and deletes a removed one from its state. A truncated leaf is removed and added.
 */
#ifndef FRESHET_LEAF_CHANGES_H
#define FRESHET_LEAF_CHANGES_H

#include "sql/sources/mirror/leaf.h"

/* The input must be inconsistent, so that no reader is in the main lane. The caller saves `leaf`.
 */
extern void record_leaf_addition(Leaf *leaf);
extern void record_leaf_removal(const Leaf *leaf);

/* InputMethods.read_change. */
extern void read_change_in_place(const Input *input, ScanOp *scan, int64 read_offset,
                                 BatchSnapshot snapshot, Sink *sink);

/* Sends up to max_row_count rows of `leaf` under `snapshot` to `sink`. */
extern void scan_leaf_in_place(Leaf *leaf, Snapshot snapshot, int64 max_row_count, Sink *sink);

#endif
