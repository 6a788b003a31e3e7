/*
 * A JoinBlock is a join under construction. Each column that is added to a block gets a Var that is
 * unique in the whole query, so blocks merge without renumbering.
 *
 * Blocks also decorrelate subqueries. The Vars of an enclosing block that a block uses are its
 * outer references (outer_vars). When the block is compiled to an operator, it is joined with their
 * domain, the distinct values that they have in the enclosing block, and outputs them as its first
 * columns. Those columns are added to any keys that it groups or ranks by, so the operator holds
 * the subquery's result for all such values at once. As an input of the enclosing block, the
 * operator has the same Vars for those columns, and inputs that have the same Var are joined on it.
 */
#ifndef FRESHET_BLOCK_H
#define FRESHET_BLOCK_H

#include "sql/compiler/compiler.h"
#include "sql/operators/keys.h"

typedef struct BlockInput
{
	Op *op;
	List *vars;          /* one for each column of op */
	int outer_var_count; /* how many leading vars are outer references */
	bool is_one_row;     /* exactly one row for each value of the outer references */
} BlockInput;

/* A sort or grouping clause, with the block's expression for its target entry. */
typedef struct SortKey
{
	Expr *value;
	SortGroupClause *clause;
} SortKey;

typedef struct JoinBlock
{
	Compiler *compiler;
	struct JoinBlock *outer;
	List *inputs; /* BlockInput */
	List *conditions;
	List *order;   /* SortKey: a subquery's ORDER BY, which an aggregate or LIMIT may rely on */
	List *domains; /* BlockInput: cache of get_outer_domain, for this block's Vars */
} JoinBlock;

/* Returns an empty block inside `outer`. */
extern JoinBlock *create_block(JoinBlock *outer);

/* Returns a block inside `outer` with the inputs, conditions and order of `block`. */
extern JoinBlock *copy_block(const JoinBlock *block, JoinBlock *outer);

/* Adds the inputs and conditions of `inner` to `block`, and its order if it has one. */
extern void merge_block(JoinBlock *block, const JoinBlock *inner);

/* Adds `op`, whose first columns are `outer_vars`. Returns new Vars for its other columns. */
extern List *add_input(JoinBlock *block, Op *op, List *outer_vars);

/* Empties `block`, and then returns add_input(block, op, outer_vars). */
extern List *reset_block_to_op(JoinBlock *block, Op *op, List *outer_vars);

/* Returns the Vars that `block` or `expressions` use and that an enclosing block defines. */
extern List *collect_outer_vars(const JoinBlock *block, void *expressions);

/* Returns whether `block` is known to have exactly one row per value of its outer references. */
extern bool is_one_row(const JoinBlock *block);

/*
 * Returns an operator that joins the inputs of `block` and computes `outputs`, which must start
 * with the result of collect_outer_vars. Does not modify `block`.
 */
extern Op *compile_block(const JoinBlock *block, List *outputs);

/*
 * Returns an operator for the distinct values of `outer_vars` in the blocks that enclose `block`.
 * It may include values that no outer row has in the end, which costs work but changes no result.
 */
extern Op *get_outer_domain(const JoinBlock *block, List *outer_vars);

/*
 * Adds `inner` to `block` as a stored input, so that no expression of `block` is evaluated on rows
 * that `inner` filters out. Returns Vars for `outputs`.
 */
extern List *add_materialized_block(JoinBlock *block, const JoinBlock *inner, List *outputs);

/*
 * Adds a ProjectSet that runs `query`, which reads no table, for each row of `block`, like a
 * LATERAL join. Returns Vars for the columns of `query`.
 */
extern List *add_project_set(JoinBlock *block, Query *query);

/* Below, `targets` has the block's expression for each target entry of `query`. */

/* shared_ctes.c */

/*
 * Adds `query` to `block`, and returns its output expressions. Vars one level above `query` must
 * belong to `block` or to an enclosing block.
 */
extern List *add_query(JoinBlock *block, Query *query);

/* select.c */

/* As add_query, but always with new operators. */
extern List *add_unshared_query(JoinBlock *block, Query *query);

/*
 * Returns `expressions` with their set-returning calls replaced by Vars. The calls advance in
 * lockstep, so one ProjectSet, which is added to `block`, evaluates them all.
 */
extern List *lower_set_returning_calls(JoinBlock *block, List *expressions);

/* Returns a SortKey for each SortGroupClause in `clauses`. */
extern List *make_sort_keys(const Query *query, List *targets, const List *clauses);

/* Returns the value of each SortKey. */
extern List *get_sort_key_values(const List *sort_keys);

/* from.c */

/*
 * Adds the FROM and WHERE of `query` to `block`. Returns a list of column expressions for each
 * range table entry, in the form that substitute_vars takes.
 */
extern List *add_from_and_where_clauses(JoinBlock *block, Query *query);

/* lookups.c */

/*
 * Adds its inner block `inner` to `block` as a Lookup, or returns false if it cannot. Replaces
 * *values by Vars that are NULL where there is no match. With is_semi, NIL is replaced by one such
 * Var.
 */
extern bool add_lookup(JoinBlock *block, const JoinBlock *inner, bool is_semi, List **values);

/* Returns the key Vars of the block's Lookups, which only their bindings may read. */
extern List *list_lookup_keys(const JoinBlock *block);

/*
 * Stores the outer joins in `join` that another of its inputs could not probe. `join` has no outer
 * references, and computes `outputs`.
 */
extern void store_unreachable_lookups(JoinBlock *join, List *outputs);

/* set_operations.c */

/*
 * Adds the UNION ALL of `branches`, which are inner blocks of `block`. `outputs` has a list of
 * expressions for each branch, all with the same types. Returns Vars for the columns.
 */
extern List *add_union(JoinBlock *block, List *branches, List *outputs);

/* Adds query->setOperations to `block`. Returns expressions for its columns. */
extern List *add_set_operation(JoinBlock *block, Query *query);

/* Adds an operand of `operation` in `query` to `block`. Returns its columns, of the operation's
 * types. */
extern List *add_coerced_operand(JoinBlock *block, Query *query, const SetOperationStmt *operation,
                                 Node *operand);

/* recursive_ctes.c */

/*
 * Adds `query`, the uncorrelated subquery that inline_ctes made for a recursive CTE, to `block`.
 * Returns its output expressions, or NIL if it must be recomputed.
 */
extern List *add_recursive_cte(JoinBlock *block, Query *query);

/* sublinks.c */

/*
 * Returns `expression` with each SubLink that reads a table replaced by an expression over inputs
 * that are added to `block`.
 */
extern void *lower_sublinks(JoinBlock *block, void *expression);

/*
 * Adds `conditions` to `block`, and compiles their sublinks. Conditions that read no table are
 * added first, which makes the domains of the others smaller.
 */
extern void add_conditions(JoinBlock *block, List *conditions);

/* grouping.c */

/*
 * Adds the FROM, WHERE, GROUP BY and HAVING of `query` to `block`. Returns an expression for each
 * target entry.
 */
extern List *add_grouping(JoinBlock *block, Query *query);

/* windows.c */

/* Adds the window functions of `query` to `block`. Returns `targets` rewritten over them. */
extern List *add_windows(JoinBlock *block, Query *query, List *targets);

/* limits.c */

/*
 * Applies the DISTINCT ON of `query` to `block`, and returns the rewritten `targets`. If ORDER BY
 * has no further keys, block->order selects the row for each key.
 */
extern List *add_distinct_on(JoinBlock *block, Query *query, List *targets);

/*
 * Applies the LIMIT and OFFSET of `query` to `block`, and returns the rewritten `targets`. If
 * `query` has no ORDER BY, block->order applies.
 */
extern List *add_limit(JoinBlock *block, Query *query, List *targets);

/* clock.c */

/*
 * Returns `expression` with each subexpression that depends only on the current time replaced by
 * the Var of a single-row input, which is added to `block`.
 */
extern void *lower_clock_expressions(JoinBlock *block, void *expression);

#endif
