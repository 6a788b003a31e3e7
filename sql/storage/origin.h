/*
 * Origin filtering. Freshet's own writes appear in the WAL that it decodes. The reorder buffer
 * would collect them, spill them and read them back at their commit, delaying every stream table.
 * So they carry the origin DoNotReplicateId, which the output plugin filters out.
 */
#ifndef FRESHET_ORIGIN_H
#define FRESHET_ORIGIN_H

#include "nodes/execnodes.h"

/*
 * Gives subsequent writes that origin, until clear_skip_origin, an error or the transaction's end.
 */
extern void set_skip_origin(void);

/* Restores the origin that set_skip_origin replaced, if any. */
extern void clear_skip_origin(void);

/*
 * Returns true if no consumer of logical decoding can need the writes to `target`, a stream table
 * whose indexes are open. The result holds for the current transaction.
 */
extern bool can_set_skip_origin(const ResultRelInfo *target);

#endif
