/*
 * A stream table's row of freshet.table_state. The backend that refreshes the table writes it: the
 * main backend, or a worker for the duration of a job.
 */
#ifndef FRESHET_TABLE_STATE_H
#define FRESHET_TABLE_STATE_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/snapshot.h"

/* The built_version of a table whose rows were computed under another fingerprint. */
#define OBSOLETE_VERSION (-1)

/* The settings whose violation is reported for each table. See thresholds.h. */
typedef enum Threshold
{
	DEEP_JOIN,
	JOIN_CORRECTION,
	RECOMPUTE_RATIO,
	MAIN_LANE_BUDGET,
	CHANGE_BUFFER_LIMIT,
	THRESHOLD_COUNT
} Threshold;

typedef struct TableState
{
	int64 version;       /* of the definition that is to be built */
	int64 fingerprint;   /* of the plan that is to be built */
	int64 built_version; /* of the definition whose result the rows are, or 0 */

	bool in_main_lane;
	char *lane_reason; /* why it is not */
	Oid blocked_by;    /* an inactive upstream table that keeps its inputs inconsistent */

	/* If is_current, it has every change up to its watermark, and the next four are unused. */
	bool is_current;
	XLogRecPtr frontier;    /* the LSN of the batch that it shows, or 0 if it has no inputs */
	XLogRecPtr applied_lsn; /* it shows every commit up to here */
	XLogRecPtr checked_lsn; /* the same, except for what inactive upstream tables lack */
	TimestampTz as_of;

	/* One entry for each scan. */
	List *inputs;        /* what it has read so far */
	int64 *read_offsets; /* in those inputs, if it is not in the main lane */
	List *target_inputs; /* what it is to read */
	List *source_dbs;    /* of target_inputs, transitively */

	int64 signature; /* of the plan that `inputs` and state_tables belong to */
	List *state_tables;
	bool is_built; /* state_tables match the table's rows */
	char *strategy;
	char *fallback_reason;

	int64 job_count;
	int64 refresh_count;
	int64 incremental_refreshes;
	int64 full_refreshes;
	XLogRecPtr recomputed_lsn; /* its watermark when it was last recomputed on request */
	double last_refresh_ms;    /* of the last change that a worker applied */
	double rebuild_ms_per_row;
	double violations[THRESHOLD_COUNT]; /* the last value above each threshold, or 0 */
	char *last_error;
	XLogRecPtr failed_lsn;
} TableState;

struct StreamTable;

/* Reads table->state, the output's serial and its buffer. With no stored row the state is zeros. */
extern void read_table_state(struct StreamTable *table, Snapshot snapshot);
/* Reads the state of every stream table in one query, without their buffers. */
extern void read_all_table_states(Snapshot snapshot);
extern void save_table_state(const struct StreamTable *table);

/* These set a field of table->state to a copy, and free its previous value. */
extern void set_state_text(struct StreamTable *table, char **field, const char *text);
extern void set_state_list(struct StreamTable *table, List **field, const List *list);
/* Sets last_error and failed_lsn, and warns if it had no error. The caller saves the state. */
extern void record_table_error(struct StreamTable *table, const char *message);

#endif
