/*
 * Moves tables from the main lane to the pool, and keeps the stored state of those there current.
 */
#ifndef FRESHET_POOL_H
#define FRESHET_POOL_H

#include "sql/refresh/stream_table.h"

/* Values of lane_reason that several files set. */
#define BUILDING_REASON "it is being built"
#define FAILED_REASON "a refresh failed"
#define TOO_SLOW_REASON "a refresh was too slow for freshet.main_lane_budget"
#define LOCK_BUDGET_REASON "its refresh needs more locks than max_locks_per_transaction leaves"

/*
 * Returns why the table cannot be in the main lane, or NULL if only its speed could prevent that.
 */
extern const char *get_pool_reason(const StreamTable *table);
/* Moves the table to the pool, with read offsets before this transaction's changes. */
extern void move_table_to_pool(StreamTable *table, const char *reason);
/* Sets the table's read offsets to the ends of `inputs`, and starts their buffers. */
extern void start_reading_buffers(StreamTable *table, const List *inputs);
/* Updates is_current, blocked_by and lane_reason of the idle tables. Returns true on any change. */
extern bool update_pool_states(void);

#endif
