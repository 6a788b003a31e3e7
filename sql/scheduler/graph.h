/* The dependency graph of stream tables. It has no cycle, because input assignment refuses one. */
#ifndef FRESHET_GRAPH_H
#define FRESHET_GRAPH_H

#include "sql/refresh/stream_table.h"

/* Returns true if `table` would depend on itself if it read `inputs`. */
extern bool would_create_cycle(const StreamTable *table, const List *inputs);
/* Sorts get_stream_tables so that each table follows those that it reads. */
extern void sort_tables_by_depth(void);
/* Sets and saves state.source_dbs. Those of its upstream tables must be up to date. */
extern void update_source_databases(StreamTable *table);

/*
 * Returns the upstream tables, at any depth, that are not up to date and would be refreshed for
 * `table`. The search stops at the suspended ones, and at the manual ones unless
 * `refreshes_manual`, and adds those to *inactive_tables.
 */
extern List *find_stale_upstream_tables(const StreamTable *table, bool refreshes_manual,
                                        List **inactive_tables);

#endif
