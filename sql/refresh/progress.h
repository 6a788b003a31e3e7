/* How far a stream table has caught up, for the scheduler and for the callers of freshet.sync. */
#ifndef FRESHET_PROGRESS_H
#define FRESHET_PROGRESS_H

#include "sql/refresh/stream_table.h"

/* What a caller waits for, relative to an LSN. */
typedef enum SyncGoal
{
	GOAL_CHECKED,    /* the table shows every commit up to it that its active upstream tables do */
	GOAL_APPLIED,    /* the table shows every commit up to it */
	GOAL_RECOMPUTED, /* the table has been recomputed after it */
	GOAL_RELOADED,   /* the table's inputs have been read from their sources after it */
} SyncGoal;

/* How far a table would be if it were refreshed now. The fields match those of TableState. */
typedef struct InputFrontier
{
	bool is_consistent; /* all its inputs show the same batch */
	XLogRecPtr batch_lsn;
	XLogRecPtr applied_lsn;
	XLogRecPtr checked_lsn;
	TimestampTz as_of;
} InputFrontier;

/* Returns the minimum watermark of the source databases that the table depends on. */
extern XLogRecPtr get_watermark_lsn(const StreamTable *table);
/* Returns state.checked_lsn, or the watermark if the table is current. */
extern XLogRecPtr get_checked_lsn(const StreamTable *table);
/* Returns true if the table shows its current definition's result as of its watermark. */
extern bool is_table_up_to_date(const StreamTable *table);
extern bool has_reached_sync_goal(const StreamTable *table, SyncGoal goal, XLogRecPtr lsn);

extern InputFrontier get_input_frontier(const StreamTable *table);
/* Sets state.is_current. A table that stops being current keeps the previous batch's LSNs. */
extern void set_table_current(StreamTable *table, bool is_current);
/* Clears state.is_current for a table that shows the last batch, and is about to get a job. */
extern void clear_table_current(StreamTable *table);

#endif
