/* Compiles an analyzed SELECT to a plan. docs/architecture.md describes the passes. */
#ifndef FRESHET_COMPILER_H
#define FRESHET_COMPILER_H

#include "sql/operators/plan.h"
#include "sql/util/expressions.h"

typedef struct CompileOptions
{
	bool always_recompute; /* use no delta rule */
	bool always_mirror;    /* no source will be read in place */
	bool has_schedule;     /* else a query that cannot be maintained from WAL raises an error */
} CompileOptions;

/*
 * Returns the plan for `query`. Must run as the stream table's owner. The plan is allocated in the
 * current memory context, and then owns that context.
 */
extern StreamPlan *compile_plan_tree(Query *query, CompileOptions options);

/* Returns a copy of `query` that the rewriter has processed, ready for the planner. */
extern Query *expand_views(Query *query);

/*
 * Raises an error if a privilege that `plan` needs is missing, or if row-level security applies to
 * a relation that it reads.
 */
extern void check_plan_permissions(const StreamPlan *plan);

/* The rest is internal to the compiler, except has_foreign_table and check_source_maintainable. */

typedef struct Compiler
{
	StreamPlan *plan;
	List *operators;   /* the operators that the query's placeholders refer to, by index */
	List *shared_ctes; /* see shared_ctes.c */
	List *rank_limits; /* see windows.h */
	int last_varno;    /* the last varno allocated to a block input */
	const char *fallback_reason; /* why the whole query must be recomputed, or NULL */
} Compiler;

/* maintainability.c */

/*
 * Returns a description of the first construct that prevents maintaining `query` from WAL, or NULL.
 * Without `has_schedule`, raises an error for it instead. With both `has_schedule` and
 * `always_recompute`, every foreign table is such a construct.
 */
extern const char *find_unmaintainable_construct(Query *query, bool has_schedule,
                                                 bool always_recompute);

/* Returns whether `table`, or with `with_children` any inheritor of it, is a foreign table. */
extern bool has_foreign_table(Oid table, bool with_children);

/* Raises an error if logical decoding cannot report the changes of `table`. */
extern void check_source_maintainable(Oid table);

/* ctes.c */

/* Replaces the CTE references in `query` by subqueries, in place, inner levels first. */
extern void inline_ctes(Query *query);

/* Returns whether `query` is a copy of a CTE that has several references and needs state. */
extern bool is_shared_cte(const Query *query);

/* Returns whether `query` has WITH RECURSIVE at any level. */
extern bool contains_recursion(Query *query);

/* scans.c */

/*
 * Removes unused columns from `query`, and replaces each source table by a placeholder for a Scan
 * in compiler->operators, in place.
 */
extern void replace_sources(Compiler *compiler, Query *query);

/* select.c */

/*
 * Returns the root operator for `query`, which replace_sources has processed. If this sets
 * compiler->fallback_reason, the result must not be used.
 */
extern Op *compile_query(Compiler *compiler, Query *query);

/* clock.c */

/* Returns whether `node` itself reads the current time, as now() and CURRENT_DATE do. */
extern bool is_clock_node(const Node *node);

/* Returns whether is_clock_node is true for any node in `tree`. */
extern bool reads_clock(void *tree);

#endif
