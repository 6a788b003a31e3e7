/*
 * Plans, caches and executes the statements of operators. A statement returns column_count columns
 * and then a weight, which it may omit if every weight is 1.
 */
#ifndef FRESHET_STATEMENT_H
#define FRESHET_STATEMENT_H

#include "sql/operators/sql_builder.h"

/* Identifies a delta statement in the plan cache, and holds its planning options. */
typedef struct StatementVariant
{
	Op *op;
	int statement_id; /* distinguishes the statements of op */
	int step_count;   /* this and the next two fields describe a join segment */
	Bitmapset *old_state_inputs;
	Bitmapset *hashed_inputs;
	bool needs_index_order; /* disable sorts, so that a LIMIT ends the index scan early */
	bool is_presorted; /* the change is in the order of its windows, so their sorts are removed */
	bool use_memoize;  /* apply memoize_probes to the plan */
	int64 row_count;   /* of the change; only its order of magnitude matters */
} StatementVariant;

/* Returns the query for a statement that is not in the cache. */
typedef Query *(*QueryBuilder)(void *context, QueryEnvironment *environment);

/*
 * Executes a statement that starts from a change and probes other tables by index, and sends its
 * rows to sink. Calls build_query(context, environment) only if variant has no cached plan.
 */
extern void run_delta_query(StatementVariant variant, QueryBuilder build_query, void *context,
                            QueryEnvironment *environment, int column_count, Sink *sink);

/* Plans query with the usual planner settings, for full scans, and sends its rows to sink. */
extern void run_uncached_query(Op *op, Query *query, Sink *sink);

/* Empties the statement cache of plan, which also invalidates its join orders. */
extern void free_cached_statements(StreamPlan *plan);

#endif
