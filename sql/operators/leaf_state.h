/*
 * A dropped partition takes its rows along, so a Scan that reads in place cannot report them as
 * deleted. Instead each row carries its leaf's OID through the linear operators above the Scan, and
 * the first stored operators keep their state by leaf. For removed leaves L:
 *
 *     change(f(A)) = f(change(A), outside L) - the stored rows of L
 */
#ifndef FRESHET_LEAF_STATE_H
#define FRESHET_LEAF_STATE_H

#include "sql/operators/operator.h"

/*
 * Modifies the operators under `root` to keep state by the leaves of `scan`, and sets
 * scan->has_leaf_state, unless one of them cannot. Returns the new root.
 */
extern Op *add_leaf_state(Op *root, ScanOp *scan);

/* Declares that `column` of op's table has the leaf of `scan`, and requires an index on it. */
extern void set_leaf_column(Op *op, const ScanOp *scan, int column);

/* Deletes the stored rows of the leaves that op->leaf_scan has lost, and sends them to `sink`. */
extern void delete_removed_leaves(Op *op, Sink *sink);

#endif
