/* Adds Memoize nodes to a planned statement, to cache the results of its index probes. */
#ifndef FRESHET_MEMOIZE_H
#define FRESHET_MEMOIZE_H

#include "nodes/plannodes.h"

/*
 * Adds a Memoize node above the inner side of each parameterized nested loop in statement.
 * row_count is the approximate size of the change that the statement starts from.
 */
extern void memoize_probes(PlannedStmt *statement, int64 row_count);

#endif
