/* One refresh of one stream table, in the main lane or in a worker. */
#ifndef FRESHET_REFRESH_H
#define FRESHET_REFRESH_H

#include "sql/refresh/stream_table.h"

/* Raised if a refresh would exceed limit_ms, or would violate must_not_modify. */
#define ERRCODE_REFRESH_DECLINED MAKE_SQLSTATE('5', '5', 'F', '0', '1')

typedef enum RefreshMethod
{
	REFRESH_DELTA,     /* apply the inputs' changes */
	REFRESH_REBUILD,   /* compute every stored operator from the inputs */
	REFRESH_RECOMPUTE, /* run the query as it was written */
} RefreshMethod;

typedef struct Refresh
{
	Sink output;
	StreamTable *table;
	BatchSnapshot snapshot; /* of its inputs, or zeros in the backend that writes them */
	double limit_ms;        /* it does not start if min_expected_ms is higher; 0 for no limit */
	bool advances_clock;    /* now() counts as changed */
	bool must_not_modify;   /* it may build state, but change no row of the table */
	bool is_dry_run;        /* do not read or update the cost cache */

	/* A delta is replaced by a rebuild if that is expected to be cheaper. */
	RefreshMethod method;
	const char *reason; /* for a method other than REFRESH_DELTA */
	uint64 cost_key;
	double expected_ms;
	double min_expected_ms; /* not extrapolated to more rows, since a hash join has a fixed cost */

	TimestampTz start_time;
	double duration_ms;
	int64 rows_in;
	int64 rows_out;
	bool has_removed_leaves; /* which count as one row in rows_in */
} Refresh;

/* Locks the table for writing and its inputs for reading, with a short lock_timeout. */
extern void lock_refresh_relations(const StreamTable *table);
/* Calls lock_scan_sources for the plan's scans in place, or only for those that a delta reads. */
extern void lock_plan_sources(const StreamPlan *plan, bool only_probed);
/* SubtransactionCallback for a Refresh. Leaves the table's change in its output, unpublished. */
extern void run_refresh(void *argument);
/*
 * Tries refresh->method and then each more expensive one, in subtransactions. So an error that the
 * delta rules raise on rows that never coexisted, or by another order of evaluation, is returned
 * only if the query raises it too. Returns NULL on success.
 */
extern ErrorData *run_refresh_with_fallback(Refresh *refresh);
/* Returns true for an error that is neither transient nor ERRCODE_REFRESH_DECLINED. */
extern bool is_refresh_failure(const ErrorData *error);

#endif
