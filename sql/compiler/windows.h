/* What the files that compile window functions share. */
#ifndef FRESHET_WINDOWS_H
#define FRESHET_WINDOWS_H

#include "sql/compiler/block.h"

/* windows.c */

/* Returns the distinct calls in `targets` over one of `windows`, a list of WindowClause. */
extern List *collect_window_calls(List *targets, List *windows);

/* Returns `targets` with each of `calls` replaced by the item of `results` at the same index. */
extern List *replace_window_calls(List *targets, List *calls, List *results);

/* partition_aggregates.c */

/* Returns true if add_partition_aggregates can compile `call`. partition_keys has SortKeys. */
extern bool is_partition_aggregate(WindowFunc *call, const WindowClause *window,
                                   const List *partition_keys);

/*
 * Returns the aggfilter that such a call needs if it is no aggregate. Its own window calls must be
 * compiled first.
 */
extern Expr *make_position_filter(const WindowFunc *call);

/* Compiles the calls over `windows`, which have one PARTITION BY. Returns `targets` over them. */
extern List *add_partition_aggregates(JoinBlock *block, Query *query, List *targets, List *windows);

/* rank_limits.c */

/* An upper bound that an outer query puts on a rank that `query` outputs. */
typedef struct RankLimit
{
	const Query *query;
	int target_index;
	int64 max_rank;
} RankLimit;

/*
 * Adds a RankLimit to compiler->rank_limits if `query` discards the high ranks of `subquery`, which
 * is its entry `varno`.
 */
extern void record_rank_limit(Compiler *compiler, const Query *query, int varno,
                              const Query *subquery);

/* Returns the RankLimit for `query`, or NULL. */
extern const RankLimit *find_rank_limit(const Compiler *compiler, const Query *query);

/* Returns rank <= limit->max_rank, in the form that PostgreSQL turns into a run condition. */
extern Expr *make_rank_filter(const RankLimit *limit, Expr *rank);

#endif
