/* Switches tables to their target inputs, and moves them from the pool to the main lane. */
#ifndef FRESHET_ADMISSION_H
#define FRESHET_ADMISSION_H

#include "sql/refresh/stream_table.h"

/*
 * Moves eligible tables to the main lane. Pending changes are applied here only if the table's last
 * job finished within freshet.main_lane_budget. Otherwise a worker applies them.
 */
extern void move_tables_to_main_lane(void);
/* Returns true if the table could switch to its target inputs, provided that they are indexed. */
extern bool needs_index_job(const StreamTable *table);

#endif
