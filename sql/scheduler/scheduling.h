/*
 * A stream table is in the *main lane*, where each batch refreshes it, or in the *pool*, where it
 * keeps read offsets in its inputs' change buffers and workers refresh it. Only the main backend
 * moves it between the two, and only between batches.
 */
#ifndef FRESHET_SCHEDULING_H
#define FRESHET_SCHEDULING_H

#include "sql/refresh/stream_table.h"
#include "sql/util/backoff.h"

/* A table whose jobs DDL cancels this often in a row gets mirrors, which DDL does not wait for. */
#define MAX_CANCELED_JOBS 3

/* What a worker is to do for one table of a job. */
typedef enum JobAction
{
	ACTION_NONE,
	ACTION_CATCH_UP, /* apply the changes after its read offsets */
	ACTION_REBUILD,
	ACTION_BUILD_STATE,    /* rebuild only if that changes no row, since no refresh is due */
	ACTION_RECOMPUTE,      /* rebuild on request */
	ACTION_CREATE_INDEXES, /* on its target inputs, while it stays in its lane */
} JobAction;

/* The last job that was dispatched for a table. */
typedef struct DispatchedJob
{
	JobAction action; /* ACTION_NONE once it has ended */
	int worker;
	int lock_count; /* estimated for this table */
	bool is_canceled;
	XLogRecPtr watermark_lsn; /* the table's, at dispatch */
	TimestampTz start_time;
} DispatchedJob;

/* What callers of freshet.sync, refresh_stream_table and verify_stream_table have requested. */
typedef struct TableRequest
{
	XLogRecPtr lsn; /* a caller that named the table waits for this LSN, or 0 */
	bool must_recompute;
	XLogRecPtr reload_lsn; /* it must not read inputs that were created before this */
} TableRequest;

/* Not stored. It is all zeros outside the main backend. */
typedef struct SchedulingState
{
	int64 version; /* of the definition that this state was last reset for */
	int depth;     /* in the dependency graph; 1 if it reads no stream table */
	/* Its first rows came from a snapshot, so it must not be refreshed to an earlier watermark. */
	XLogRecPtr min_refresh_lsn;
	bool missed_assignment; /* inputs were assigned while its job ran */
	TableRequest request;

	DispatchedJob job;
	Backoff backoff;
	TimestampTz refreshed_at; /* the start_time of its last successful job */
	int cancel_count;         /* of its jobs in a row. It stays at MAX_CANCELED_JOBS. */
	bool has_tried_state_build;
	bool exceeds_lock_budget; /* together with the tables that its job needs */
	/* While jobs are being formed. */
	List *job_tables;
	bool is_reserved; /* for a job that waits for another of its tables */

	bool was_within_budget;      /* its job has just ended, within freshet.main_lane_budget */
	const char *eviction_reason; /* why it leaves the main lane at the end of this batch */
	Backoff main_lane_backoff;   /* after it exceeded freshet.main_lane_budget */

	/* For a plan that depends on the clock. */
	TimestampTz next_time_refresh;
	XLogRecPtr time_refresh_lsn; /* its watermark when it last read the clock */
} SchedulingState;

/* Returns true if a worker may be writing the table and its stored state. */
static inline bool
has_running_job(const StreamTable *table)
{
	return table->scheduling->job.action != ACTION_NONE &&
	       table->scheduling->job.action != ACTION_CREATE_INDEXES;
}

/* Like has_running_job, but also true while a worker only creates indexes for the table. */
static inline bool
has_worker(const StreamTable *table)
{
	return table->scheduling->job.action != ACTION_NONE;
}

#endif
