/* Decides which leaves take their next load step, and runs those steps between batches. */
#ifndef FRESHET_LOAD_H
#define FRESHET_LOAD_H

#include "sql/sources/mirror/leaf.h"

/*
 * Runs the due steps of all mirrors for up to CHUNK_DURATION_MS, and publishes the loaded rows.
 * Returns the milliseconds until the next step is due, or NO_TIMER.
 */
extern int advance_mirror_loads(void);
/* Returns true if `leaf` has a step to take, and no backoff or rate limit delays it. */
extern bool is_load_step_due(const Leaf *leaf);

#endif
