/*
 * Refreshes stream tables within a batch, each after those that it reads. A table that fails, is
 * locked or exceeds its budget moves to the pool, together with all that read it.
 */
#ifndef FRESHET_MAIN_LANE_H
#define FRESHET_MAIN_LANE_H

#include "sql/refresh/stream_table.h"

/*
 * Refreshes the tables that this transaction's changes affect, and then publishes those changes.
 * With `includes_time_refreshes`, it also refreshes the tables that are due by the clock.
 */
extern void run_main_lane(bool includes_time_refreshes);
/* Applies a pool table's pending changes in this backend. Returns false on an error or timeout. */
extern bool apply_backlog_in_main_lane(StreamTable *table);

#endif
