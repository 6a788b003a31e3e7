/* Does the work of each load stage for a table in this database. See load_state.h. */
#ifndef FRESHET_LOCAL_LOAD_H
#define FRESHET_LOCAL_LOAD_H

#include "sql/sources/mirror/leaf.h"

/*
 * Runs one step of the current stage in a subtransaction. Copying stops at `deadline`. Returns the
 * milliseconds until the next step, or NO_TIMER.
 */
extern int run_local_step(Leaf *leaf, TimestampTz deadline);

#endif
