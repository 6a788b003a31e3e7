/*
 * Aggregates the rows of one JoinBlock, and adds the groups to a sibling or enclosing block. With
 * no keys there is exactly one group for each value of the input's outer references.
 */
#ifndef FRESHET_AGGREGATES_H
#define FRESHET_AGGREGATES_H

#include "sql/compiler/block.h"

/* One result of an Aggregate operator, computed over the non-null values of an expression. */
typedef struct AggregateSpec
{
	const struct AccumulatorType *accumulator_type; /* NULL for min or max */
	bool is_max;
	Oid distinct_equality;     /* the equality operator of DISTINCT, or InvalidOid */
	const Aggref *ordered_set; /* see ordered_sets.h, or NULL */
	Expr *value;               /* the argument, or NULL to count rows */
	Expr *result;              /* an expression of the result type; not evaluated */
} AggregateSpec;

/* Returns a new AggregateSpec with these fields, and the others zeroed. */
extern AggregateSpec *make_aggregate_spec(const struct AccumulatorType *accumulator_type,
                                          Expr *value, Expr *result);

/* Returns how to maintain `aggregate` incrementally, or NULL if it needs all of a group's rows. */
extern AggregateSpec *find_aggregate_spec(Aggref *aggregate);

/*
 * Adds to `block` an Aggregate operator that groups `input_block` by `keys` and computes `specs`.
 * `equalities` has an operator for each key. Returns Vars for the keys, followed by the results.
 */
extern List *add_incremental_aggregates(JoinBlock *block, JoinBlock *input_block, List *keys,
                                        List *equalities, List *specs);

/*
 * As add_incremental_aggregates, for a list of Aggref. Uses a Rescan instead if any of `aggregates`
 * cannot be maintained incrementally.
 */
extern List *add_aggregates(JoinBlock *block, JoinBlock *input_block, List *keys, List *equalities,
                            List *aggregates);

/* Adds an input to `block`, and returns an expression for whether `input_block` has any row. */
extern Expr *add_exists_subquery(JoinBlock *block, JoinBlock *input_block);

#endif
