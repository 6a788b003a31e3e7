/* Chooses between delta rules and a rebuild, from the measured costs of earlier refreshes. */
#ifndef FRESHET_COSTS_H
#define FRESHET_COSTS_H

#include "sql/refresh/refresh.h"

/*
 * Creates the cost cache that the applier and its workers share. It lasts as long as this session.
 */
extern void create_cost_cache(void);

/*
 * Sets refresh->cost_key and expected_ms, and changes refresh->method to REFRESH_REBUILD if that is
 * expected to be cheaper. The scans' changes must already be set.
 */
extern void choose_refresh_method(Refresh *refresh);

/*
 * Stores a finished refresh's cost per row: a delta's in the cache, a rebuild's in the table state.
 */
extern void record_refresh_cost(const Refresh *refresh);
/* Returns true if rebuilding all readers of `input` would cost less than its pending lookups. */
extern bool is_rebuild_cheaper_than_lookups(const Input *input);

#endif
