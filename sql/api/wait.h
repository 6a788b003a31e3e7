/*
 * Waits in a user's backend until stream tables have caught up. A function cannot commit, so it
 * requests a fence from the applier, and sleeps until the main backend has committed past that.
 */
#ifndef FRESHET_WAIT_H
#define FRESHET_WAIT_H

#include "sql/refresh/progress.h"
#include "sql/util/shmem.h"

typedef struct Wait
{
	const char *function_name; /* for errors */
	SyncGoal goal;
	XLogRecPtr lsn;
	SyncRequest request; /* with no table, it waits for all continuous ones */
	TimestampTz deadline;
	TimestampTz applier_deadline; /* the deadline while no applier is running */
} Wait;

/*
 * Returns a Wait for `table` to reach `goal` at the end of WAL. It times out only with no applier.
 */
extern Wait make_table_wait(const char *function_name, SyncGoal goal, Oid table);
/* Raises an error if a wait could not end: after a write, above READ COMMITTED or on a standby. */
extern void check_wait_allowed(const char *function_name, bool has_written);
/* Returns once the goal is reached. Raises an error at the deadline, or if it cannot be reached. */
extern void wait_for_tables(Wait wait);

#endif
