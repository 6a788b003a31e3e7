/* The main backend's two cycles: the end of each batch, and the work between batches. */
#ifndef FRESHET_SCHEDULER_H
#define FRESHET_SCHEDULER_H

#include "nodes/pg_list.h"

/* Starts each of the applier's calls. New state is planned and assigned inputs first. */
extern void begin_applier_call(void);
/* Advances the batch LSN and runs the main lane. Returns true if a table in the pool changed. */
extern bool end_batch(void);
/* Moves the tables whose inputs are inconsistent to the pool, before a load changes those. */
extern void evict_inconsistent_tables(void);

/*
 * Runs one pass of planning, loading, cleanup and dispatch. Sets *jobs to the new Jobs, and returns
 * the milliseconds until the next pass.
 */
extern int run_scheduler(uint64 busy_workers, List **jobs);
/* Returns true if an input is being loaded, a plan is missing, or an assignment is requested. */
extern bool has_pending_scheduler_work(void);

#endif
